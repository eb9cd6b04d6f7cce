#!/usr/bin/env bash
# Runs `tpulint check` or `tpulint diff` for action.yml. The exit status becomes an output, so that later steps still run.
set -euo pipefail

has() { git cat-file -e "$1^{commit}" 2>/dev/null; }

find_base() {
  local parents
  # From the commit's own text, since a shallow clone hides its parents from every other command.
  read -r -a parents <<<"$(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | tr '\n' ' ')"
  if [ -n "$BASE" ]; then
    echo "$BASE"
  elif [ -n "$PULL_HEAD" ] && [ "${parents[1]:-}" = "$PULL_HEAD" ]; then
    # GitHub's trial merge, which can be onto a later commit than the event names.
    echo "${parents[0]}"
  elif [ -n "$PULL_HEAD" ]; then
    # The branch itself was checked out. Against the base's tip, it would answer for what others have merged since.
    echo "$BEFORE..."
  elif [[ "$BEFORE" =~ [^0] ]]; then
    echo "$BEFORE"
  fi
}

# Without credentials a fetch fails, and tpulint then says what is missing.
fetch() {
  local commit=${1%...} options=()
  [[ "$commit" =~ ^[0-9a-f]{40,64}$ ]] || return 0
  if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
    if [ "$commit" = "$1" ]; then options=(--depth=1); else options=(--unshallow); fi
  fi
  if ! has "$commit" || { [ "$commit" != "$1" ] && ! git merge-base "$commit" HEAD >/dev/null; }; then
    git fetch --quiet --no-tags ${options[@]+"${options[@]}"} origin "$commit" || true
  fi
}

words=("$1" --output-format github)
if [ "$1" = diff ]; then
  rm -f "$COMMENT"
  base=$(find_base)
  if [ -z "$base" ]; then
    echo "This event has no base to compare with. The input 'base' gives one."
    exit
  fi
  fetch "$base"
  words+=(--base="$base" --comment="$COMMENT")
fi

status=0
python3 -I -S -c 'import os, shlex, sys; os.execvp("tpulint", ["tpulint", *sys.argv[1:], *shlex.split(os.environ["ARGS"])])' \
  "${words[@]}" || status=$?
echo "status=$status" >>"$GITHUB_OUTPUT"
