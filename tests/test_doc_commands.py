"""Finds the commands in the manual, and runs each page's in order, in a project made of the files that they name."""

import json
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from itertools import takewhile
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tpulint.cli import COMMANDS, parser_for

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")), *sorted(CHECKOUT.glob("rules/*.md"))]
TPULINT = [sys.executable, "-m", "tpulint"]
MODEL = """
    import flax.linen as nn
    class Model(nn.Module):
        width: int = 300
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1024)(nn.Dense(self.width)(x))
    class Encoder(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            return Model()(nn.Embed(1024, 1024)(tokens))
    if __name__ == "__main__":
        Model().init(jax.random.key(0), jnp.ones((4096, 1024)))
"""
TARGETS = """
    def tpulint_targets(batch=128, **others):
        return {"step": (jnp.dot, (jnp.ones((batch, 128)), jnp.ones((128, 128))))}
"""
SCRIPT = """
    import re, sys
    def test_step():
        batch = re.search(r"batch\\w*[ =](\\d+)", " ".join(sys.argv))
        w, data = jnp.ones((128, 128)), np.ones((int(batch[1]) if batch else 128, 128), "float32")
        update = jax.jit(lambda w, x: w - jax.grad(lambda w: ((x @ w) ** 2).mean())(w))
        update(update(w, data), data)
    if __name__ == "__main__":
        test_step()
"""
GEMM = {
    "metadata": {
        "benchmark_name": "GeneralizedGemmBenchmark",
        "params": {"m": 8192, "k": 8192, "n": 8192, "in_dtype": "bfloat16"},
        "device_info": {"platform": "tpu", "chip_version": "TPU v5 lite"},
    },
    "metrics": {"tflops_per_sec": 180},
}
STARTS_A_COMMAND = re.compile(r"(?:^\s*(?:- |\$ )?(?:run: )?|[;&|] |\$\()(?:\w+=\S* )*tpulint(?= |$)")
PLACEHOLDER = re.compile(r"\.\.\.|[A-Z]+|.*<\w+>.*")


def commands_in(code):
    for line in re.sub(r"\\\n", " ", code).splitlines():
        for start in STARTS_A_COMMAND.finditer(line):
            lexer = shlex.shlex(line[start.end() :], posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            yield tuple(takewhile(lambda word: word[:1] not in tuple(";&|)>"), lexer))


def code_in(text):
    """The blocks that a shell would get, and the code in sentences."""
    blocks, spans = [], []
    for token in MarkdownIt().enable("table").parse(text):
        if token.type == "fence":
            is_script = token.info in ("sh", "bash", "shell", "zsh", "fish", "yaml")
            blocks += [token.content] if is_script else re.findall(r"(?m)^\$ (?:.*\\\n)*.*", token.content)
        spans += [child.content for child in token.children or () if child.type == "code_inline"]
    return blocks, spans


def is_whole(words):
    """A sentence may name a command or an option and leave out the rest."""
    if not words or any(map(PLACEHOLDER.fullmatch, words)):
        return False
    needs = {"run": ".py", "plan": "=", "calibrate": "/", "completion": "sh"}.get(words[0], "")
    option = parser_of(words)._option_string_actions.get(words[-1])
    return needs in " ".join(words) and not (option and option.nargs is None)


def parser_of(words):
    return parser_for(words[0] if words[0] in COMMANDS else "check")


def commands_by_page():
    """Those in sentences are run once, on the first page that has them."""
    code = {page: code_in(page.read_text()) for page in PAGES}
    found = {page: [words for block in blocks for words in commands_in(block)] for page, (blocks, _) in code.items()}
    seen = {words for commands in found.values() for words in commands}
    for page, (_, spans) in code.items():
        for words in filter(is_whole, (words for span in spans for words in commands_in(span))):
            found[page] += [words] * (words not in seen)
            seen.add(words)
    return {page: commands for page, commands in found.items() if commands}


def make_project(project, commands):
    project.model(MODEL)
    project.write("results/detailed.json", json.dumps([GEMM]))
    text = "\n".join(map(" ".join, commands))
    for name in set(re.findall(r"[\w/]+\.py\b", text)):
        if name.startswith("fixtures/"):
            project.write(f".{name}", (CHECKOUT / name).read_bytes())
        elif re.search("train|main|test", name):
            project.script(SCRIPT, name)
        else:
            project.model(TARGETS if "targets" in name else MODEL, name)
    for module in re.findall(r"-m (\w+\.[\w.]+)", text):
        project.script(SCRIPT, f"{module.replace('.', '/')}.py")
    if "fixtures/" in text:
        # As a link, which spares the commands that walk the folder from tracing these too.
        (project.root / "fixtures").symlink_to(".fixtures")
    if names := set(re.findall(r"(?m)--target ([\w-]+)(?: |$)", text)):
        project.script(SCRIPT)
        tables = (f"[[tool.tpulint.targets]]\nname = '{name}'\ncommand = 'train.py'\n" for name in names)
        project.write("pyproject.toml", "".join(tables))
    if any(words[:1] == ("diff",) for words in commands):
        commit = "git -c user.name=test -c user.email=test@example.com commit --quiet --allow-empty -m start"
        remote = "git update-ref refs/remotes/origin/main HEAD"
        subprocess.run(f"git init -qb main && git add . && {commit} && {commit} && {remote}", shell=True, check=True)


def serve(words):
    messages = [
        {"id": 1, "method": "initialize", "params": {"capabilities": {}}},
        {"id": 2, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = (json.dumps({"jsonrpc": "2.0", **message}) for message in messages)
    sent = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    assert b"hoverProvider" in subprocess.check_output([*TPULINT, *words], input=sent.encode(), timeout=120)


def watch(words):
    with subprocess.Popen([*TPULINT, *words], stdout=subprocess.PIPE, text=True) as process:
        has_reported = any("Traced" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
    assert has_reported


@pytest.mark.parametrize(
    "commands", [pytest.param(commands, id=page.stem) for page, commands in commands_by_page().items()]
)
def test_the_commands_run(commands, project):
    make_project(project, commands)
    for words in commands:
        # The only variables in a recipe name the base.
        words = [re.sub(r"\$\{\{.*\}\}|\$\{?\w+\}?", "main", word) for word in words]
        if "--help" in words or "--version" in words:
            with pytest.raises(SystemExit, match="0"):
                project.run(*words)
        elif words[:1] == ["server"]:
            serve(words)
        elif "--watch" in words:
            watch(words)
        else:
            # A whole search takes a minute.
            result = project.run(*words, *["--max-traces", "2"] * (words[:1] == ["plan"]))
            lacks_libtpu = "--compile" in words and "needs libtpu" in result.err
            assert result.status in (0, 1) or lacks_libtpu, (words, result.out, result.err)
            assert "[TPU001]" not in result.out, (words, result.out)


def test_the_commands_that_a_sentence_only_names_have_those_options():
    spans = (span for page in PAGES for span in code_in(page.read_text())[1])
    for words in {words for span in spans for words in commands_in(span) if words and not is_whole(words)}:
        options = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert options <= set(parser_of(words)._option_string_actions), words


def test_every_command_is_in_the_manual():
    assert set(COMMANDS) <= {words[0] for commands in commands_by_page().values() for words in commands if words}


def test_the_other_commands_name_real_extras_and_files():
    """These install, measure or run the tests, so `.ci/run` or a maintainer runs them."""
    text = "\n".join(code for page in PAGES for part in code_in(page.read_text()) for code in part)
    offered = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    extras = {extra for listed in re.findall(r"pip install \"\.\[(.*?)\]", text) for extra in listed.split(",")}
    files = set(re.findall(r"python3? ((?:benchmarks|docs)/\S+\.py)", text))
    assert (bool(extras and files), extras - set(offered)) == (True, set())
    assert [name for name in files if not (CHECKOUT / name).exists()] == []


def test_commands_are_found_wherever_a_shell_would_find_them():
    page = """
```sh
pip install . && A=1 tpulint a.py --target 'f(i32[2, 3])' > log  # tpulint in a comment
eval "$(tpulint completion zsh)"
tpulint plan \\
  --vary batch=1:8
```
```yaml
name: tpulint comment
steps:
  - run: tpulint
  - status=0; tpulint diff --base "$base" || true
```
```text
$ tpulint chips
tpulint prints this
```
"""
    assert [words for block in code_in(page)[0] for words in commands_in(block)] == [
        ("a.py", "--target", "f(i32[2, 3])"),
        ("completion", "zsh"),
        ("plan", "--vary", "batch=1:8"),
        (),
        ("diff", "--base", "$base"),
        ("chips",),
    ]
