name: tpulint
description: Lints JAX models for what they waste on a TPU, and reports on a pull request what it does to their cost.

inputs:
  args:
    description: Paths and options for both `tpulint check` and `tpulint diff`, quoted as in a shell.
    default: ""
  base:
    description: The revision to compare with. By default, what the pull request, the push or the merge queue starts from.
    default: ""
  check:
    description: Whether to run `tpulint check` too, which also fails on findings that the change did not bring.
    default: "true"
  comment:
    description: Whether to keep a comment on the pull request.
    default: "true"
  name:
    description: Tells this use's comment from those of others, as in a matrix.
    default: tpulint
  working-directory:
    description: Where to run.
    default: .
  token:
    description: For the comment. No step that runs the project's code is given it.
    default: ${{ github.token }}

outputs:
  status:
    description: The exit status of `tpulint diff`, or nothing if there was no base.
    value: ${{ steps.diff.outputs.status }}

runs:
  using: composite
  steps:
    - name: Refuse an event that would give a fork's code this repository's secrets
      shell: bash
      run: |
        case "$GITHUB_EVENT_NAME" in
          pull_request | push | merge_group | workflow_dispatch | schedule | workflow_run) ;;
          *)
            echo "::error::tpulint runs the code that it traces, so it refuses $GITHUB_EVENT_NAME. Use pull_request."
            exit 1
            ;;
        esac

    - name: Install tpulint, unless the project's environment has it
      if: github.event_name != 'workflow_run'
      shell: bash
      run: command -v tpulint || python -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: tpulint check
      id: check
      if: github.event_name != 'workflow_run' && inputs.check == 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGS: ${{ inputs.args }}
      run: |
        bash "$GITHUB_ACTION_PATH/action/run.sh" check

    - name: tpulint diff
      id: diff
      if: github.event_name != 'workflow_run'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGS: ${{ inputs.args }}
        BASE: ${{ inputs.base }}
        BEFORE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        PULL_HEAD: ${{ github.event.pull_request.head.sha }}
        COMMENT: ${{ runner.temp }}/tpulint-comment/comment.md
      run: |
        bash "$GITHUB_ACTION_PATH/action/run.sh" diff

    # A fork's token cannot comment. A second workflow, which runs none of the fork's code, posts this for it.
    - name: Hand the comment on
      if: >-
        github.event_name == 'pull_request' && inputs.comment == 'true'
        && github.event.pull_request.head.repo.full_name != github.repository
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}-comment
        path: ${{ runner.temp }}/tpulint-comment/comment.md
        if-no-files-found: ignore
        overwrite: true
        retention-days: 1

    - name: Take a fork's comment
      if: github.event_name == 'workflow_run'
      uses: actions/download-artifact@v8
      with:
        # Unlike a name, a pattern may match nothing.
        pattern: ${{ inputs.name }}-comment
        merge-multiple: true
        path: ${{ runner.temp }}/tpulint-comment
        run-id: ${{ github.event.workflow_run.id }}
        github-token: ${{ inputs.token }}

    - name: Keep the comment up to date
      if: >-
        inputs.comment == 'true' && (github.event_name == 'workflow_run'
        || github.event.pull_request.head.repo.full_name == github.repository)
      shell: bash
      env:
        TPULINT_TOKEN: ${{ inputs.token }}
        NAME: ${{ inputs.name }}
        COMMENT: ${{ runner.temp }}/tpulint-comment/comment.md
      # Isolated, so that it imports nothing from the checkout.
      run: python3 -I -S "$GITHUB_ACTION_PATH/tpulint/cli/comment.py" --name="$NAME" "$COMMENT"

    - name: Fail on findings and regressions
      shell: bash
      env:
        CHECK: ${{ steps.check.outputs.status }}
        DIFF: ${{ steps.diff.outputs.status }}
      run: |
        exit $((${CHECK:-0} > ${DIFF:-0} ? ${CHECK:-0} : ${DIFF:-0}))
