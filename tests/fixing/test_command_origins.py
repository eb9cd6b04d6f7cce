"""Which of a command's arguments, config files and defaults sets the 300 that its code reads as `SIZE`."""

import shlex

import pytest

from tpulint.source.files import Sources
from tpulint.static.origins.command_words import argument_at
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.project import ProjectFiles
from tpulint.static.origins.values import COMMAND, Context, Launch

TWO = "encoder:\n  hidden: 300\ndecoder:\n  hidden: 300\n"
ARGPARSE = "parser.add_argument('-w', '--width', dest='hidden', default=300)\nSIZE = parser.parse_args().hidden"
ABSL = "_H = flags.DEFINE_integer('hidden', 300, 'help')\nSIZE = _H.value"
FIELDS = "class Args:\n    hidden: int = 300\nSIZE = {}.hidden"
GIN = "def mlp(hidden=300):\n    return hidden\nSIZE = mlp()"
PASSED = "def build(part):\n    return part['hidden']\nSIZE = build(load()['decoder'])"
HYDRA = {
    "c/top.yaml": "defaults:\n- encoder: a\n- decoder: a\n",
    "c/encoder/a.yaml": "hidden: 300",
    "c/decoder/a.yaml": "hidden: 300",
}


@pytest.fixture
def origins(project):
    def find(code, files, arguments=""):
        script, paths = project.write("t.py", code), [project.write(name, text) for name, text in files.items()]
        launch, sources = Launch(("t.py", *shlex.split(arguments)), tuple(map(str, paths))), Sources()
        files = ProjectFiles(str(script), project.root, sources, launch)
        numbers = Evaluator(files, None).numbers(files.main.tree.body[-1].value, Context(files.main))
        places = sorted({number.place for number in numbers if number.value == 300})
        for span in (sources.span(place) for place in places if place.path != COMMAND):
            assert sources.line(span)[span.column - 1 : span.end_column - 1] == "300"
        return [
            argument_at(launch.words, place.column) if place.path == COMMAND else sources.span(place).without_column
            for place in places
        ]

    return find


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.yaml", TWO, 4),
        ("a.yml", b"\xef\xbb\xbfdecoder: {caf\xc3\xa9: 1, hidden: 300}\r\nhidden: 300\r\n", 1),
        ("a.yaml", "base: &base\n  hidden: &h 300\nencoder: {hidden: 300}\ndecoder:\n  <<: *base\n", 2),
        ("a.yaml", "width: 300\nencoder: {width: 300}\ndecoder:\n  hidden: ${width}\n", 1),
        ("a.yaml", "width: 300\ndecoder:\n  width: 300\n  hidden: ${.width}\n", 3),
        ("a.json", '{\n\t"encoder":{"hidden":300},\n\t"decoder":{"hidden":300}\n}', 3),
        ("a.toml", "[encoder]\nhidden = 300\nrate = 1e-3\n[decoder]\nnote = 'a = 300, b'\nhidden = 300 # c\n", 6),
        ("a.py", f'x = 1\nDEFAULTS = """\n{TWO}"""\nOmegaConf.create(DEFAULTS)', 6),
        ("a.ini", "[encoder]\nhidden = 300\n[decoder]\nhidden: 300\n", 4),
        ("a.py", "config.encoder.hidden = 300\nconfig.decoder = dict(hidden=300)\n", 2),
    ],
)
def test_each_format_gives_the_line_of_the_section_that_is_read(name, text, line, origins):
    assert origins(PASSED, {name: text}) == [f"{name}:{line}"]


@pytest.mark.parametrize(
    ("code", "files", "arguments", "expected"),
    [
        ("SIZE = cfg.encoder.hidden", {"a.yaml": TWO}, "decoder.hidden=300", "a.yaml:2"),
        ("SIZE = cfg.encoder.hidden", {"a.yaml": TWO}, "++encoder.hidden=300", "++encoder.hidden=300"),
        ("SIZE = cfg.encoder.hidden", {"a.yaml": TWO}, "--config.encoder.hidden 300", "--config.encoder.hidden 300"),
        ("SIZE = cfg.hidden", {"a.yaml": "hidden: 300"}, "--out=runs/hidden=300 --name=hidden=300", "a.yaml:1"),
        ("SIZE = cfg.hidden", {"a.yaml": "hidden: 200", "b.yaml": "hidden: 300"}, "", "b.yaml:1"),
        ("SIZE = cfg.decoder.hidden", HYDRA, "", "c/decoder/a.yaml:1"),
        ("SIZE = cfg.sizes[1]", {"a.yaml": "sizes:\n- 300\n- 300"}, "", "a.yaml:3"),
        ("SIZE = cfg.sizes[1]", {"a.yaml": "sizes: [1, 300]"}, "é 'sizes=[1, 300]'", "'sizes=[1, 300]'"),
        ("SIZE = cfg.get('hidden', 300)", {"a.json": '{"hidden": 300}'}, "", "a.json:1"),
        ("SIZE = cfg.get('hidden', 300)", {"a.json": "{broken"}, "", "t.py:1"),
        (ARGPARSE, {}, "--steps 300", "t.py:1"),
        (ARGPARSE, {}, "-w 300", "-w 300"),
        (ARGPARSE, {}, "--wid=300", "--wid=300"),
        (ABSL, {}, "", "t.py:1"),
        (ABSL, {"big.flags": "# --hidden=300\n--hidden=300\n"}, "--flagfile=big.flags", "big.flags:2"),
        (ABSL, {}, "--hidden=200 --hidden=300", "--hidden=300"),
        (FIELDS.format("tyro.cli(Args)"), {}, "", "t.py:2"),
        (FIELDS.format("tyro.cli(Args)"), {}, "--hidden 300", "--hidden 300"),
        (FIELDS.format("Args(**load())"), {"a.toml": "hidden = 300"}, "", "a.toml:1"),
        (GIN, {"a.gin": "other.hidden = 300"}, "", "t.py:1"),
        (GIN, {"a.gin": "mlp.hidden = 300\nmlp.hidden = \\\n  300  # 300"}, "", "a.gin:3"),
        (GIN, {"a.gin": "net.mlp:\n  hidden = 300\n"}, "", "a.gin:2"),
        (GIN, {"a.gin": "mlp.hidden = 300"}, "--gin_bindings='mlp.hidden = 300'", "'--gin_bindings=mlp.hidden = 300'"),
        (GIN, {"a.gin": "W = 300\nmlp.hidden = %W"}, "--gin.W=300", "--gin.W=300"),
        ("hidden = 300\nglobals().update(parse())\nSIZE = hidden", {}, "--hidden=300", "--hidden=300"),
        ("hidden = 300\nSIZE = hidden", {"a.yaml": "hidden: 300"}, "--hidden=300", "t.py:1"),
    ],
)
def test_the_value_that_wins_is_the_origin(code, files, arguments, expected, origins):
    assert origins(code, files, arguments) == [expected]


@pytest.mark.parametrize(
    ("code", "files", "arguments"),
    [
        ("SIZE = cfg.hidden", {"a.yaml": TWO}, ""),
        ("SIZE = cfg.hidden", {"a.yaml": TWO}, "decoder.hidden=300"),
        ("SIZE = cfg.hidden", {"a.yaml": "hidden: 300", "b.yaml": "hidden: 300"}, ""),
        (ARGPARSE, {"a.yaml": "hidden: 300"}, ""),
        (FIELDS.format("Args()"), {"a.yaml": "hidden: 300"}, ""),
        (GIN, {"a.gin": "eval/mlp.hidden = 300"}, ""),
    ],
)
def test_candidates_that_cannot_be_told_apart_all_stay_so_none_is_named(code, files, arguments, origins):
    assert len(origins(code, files, arguments)) == 2
