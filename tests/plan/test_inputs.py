"""What is varied, and where its values go. Nothing here is traced."""

import math

import pytest

from tpulint.commands.plan.aim import Aim
from tpulint.commands.plan.batch import find_batch
from tpulint.commands.plan.grid import parse_axes
from tpulint.commands.plan.slices import slices_to_search
from tpulint.commands.plan.template import template_of
from tpulint.session.config import Config
from tpulint.session.session import Session

HOOK = "SIZE = 48\ndef tpulint_targets(remat, batch_size=SIZE):\n    pass\n"


def template(path=None, *, call=None, command=None, data=""):
    return template_of(Session(Config({})), [path] if path else [], call, command, data)


def values(*texts):
    return {axis.name: axis.values[0] for axis in parse_axes(texts)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n=8:32:8", [8, 16, 24, 32]),
        ("n=1:3", [1, 2, 3]),
        ("n=8:30:8", [8, 16, 24]),
        (" n = 64, 1:2 ,8,8,", [1, 2, 8, 64]),
        ("n=0.1:0.3:0.1", [0.1, 0.2, 0.3]),
        ("n=0.5,1,-1", [-1, 0.5, 1]),
        ("n=none,full,None,false,True", ["none", "full", None, False, True]),
        ("n=(2,4),[4, 2],0x8,'a,b',gs://x", [(2, 4), [4, 2], "0x8", "a,b", "gs://x"]),
        ("tpu=v5e:2x4,4xv5e-256", ["v5e:2x4", "4xv5e-256"]),
    ],
)
def test_values(text, expected):
    assert repr([value.literal for value in parse_axes([text])[0].values]) == repr(expected)


def test_each_value_of_a_command_stays_one_word(project):
    project.write("train.py", "")
    command = template(
        command="""N={n} train.py {flag} --a={a} --b "{a}" '{a}' {{step}} --n ${M:-7} {n}""", data="f32[{n}]"
    )
    target = command.target(values("n=8", "flag=''", 'a="it\'s $HOME; (x)"'))
    text = "it's $HOME; (x)"
    assert target.script.command == ("train.py", f"--a={text}", "--b", text, text, "{step}", "--n", "7", "8")
    assert (target.script.environment, target.script.data) == ((("N", "8"),), "f32[8]")


def test_a_call_keeps_its_dicts_and_gets_pythons_booleans(project):
    project.model("")
    call = template("model.py", call="f({'x': f32[{n}, 2]}, remat={on}, name='{on}')")
    assert call.spelt(values("n=8", "on=true")) == "f({'x': f32[8, 2]}, remat=True, name='true')"


@pytest.mark.parametrize(
    ("parameters", "gets_tpu"), [("batch_size", False), ("**more", False), ("batch_size, *, tpu", True)]
)
def test_the_slice_is_a_keyword_only_where_it_is_named(project, parameters, gets_tpu):
    project.model(f"def tpulint_targets({parameters}):\n    pass\n")
    keywords = template("model.py").target(values("batch-size=8", "tpu=v6e")).keywords
    assert dict(keywords) == {"batch_size": 8} | ({"tpu": "v6e"} if gets_tpu else {})


@pytest.mark.parametrize("name", [None, "pretrain"])
def test_the_settings_give_the_command_and_its_slice(project, name):
    project.write("train.py", "")
    project.model(HOOK)
    project.write(
        "pyproject.toml", "[[tool.tpulint.targets]]\nname = 'pretrain'\ncommand = 'train.py -b {b}'\ntpu = 'v6e-8'\n"
    )
    target = template(call=name).target(values("b=4"))
    assert (target.script.command, target.settings.tpu.slice) == (("train.py", "-b", "4"), "v6e-8")


@pytest.mark.parametrize(
    ("command", "data", "expected"),
    [
        ("train.py --batch 96 --eval_batch_size 8", "", ("train.py --batch {batch} --eval_batch_size 8", "", 96)),
        (
            "train.py --num_batches 5 opt.batch_size=4",
            "",
            ("train.py --num_batches 5 opt.batch_size={batch_size}", "", 4),
        ),
        ("train.py --bs=8", "i32[8, 8], i32[8]", ("train.py --bs={bs}", "i32[{bs}, 8], i32[{bs}]", 8)),
        ("train.py", "i32[16, 8]", ("train.py", "i32[{batch}, 8]", 16)),
        ("options.py --steps 3", "", ("options.py --steps 3 --batch-size={batch-size}", "", 32)),
        ("flags.py", "", ("flags.py --batch={batch}", "", 64)),
        ("train.py --batch_norm 1", "", None),
    ],
)
def test_the_batch_of_a_command(project, command, data, expected):
    project.write("train.py", "")
    project.write("options.py", "parser.add_argument('-b', '--batch-size', type=int, default=32)")
    project.write("flags.py", "flags.DEFINE_integer('batch', 64, 'help')")
    batch = find_batch(template(command=command, data=data), values("tpu=v5e"), None)
    assert (batch and (batch.template.text, batch.template.data, batch.size)) == expected


def test_the_batch_of_a_hook_is_halved_and_doubled_within_the_limit(project):
    project.model(HOOK.replace("remat, ", ""))
    axis = find_batch(template("model.py"), values("tpu=v5e"), None).axis(Aim(most_batch=200))
    assert (axis.name, [value.literal for value in axis.values]) == ("batch_size", [3, 6, 12, 24, 48, 96, 192, 200])


def test_a_bare_chip_stands_for_its_slices_only_when_nothing_is_varied():
    def names(*arguments, **options):
        return [value.text for value in slices_to_search(*arguments, **options)[0].values]

    assert names(["v5e", "v5p", "v6e-4", "v6e-16"], 8, every_size=True) == [
        "v5e-1",
        "v5e-4",
        "v5e-8",
        "v5p-8",
        "v5p-16",
        "v6e-4",
    ]
    assert names(["v5e", "v5litepod-8", "v5e-8"], math.inf, every_size=False) == ["v5e", "v5litepod-8"]
    assert {"v5e-256", "v5p-512", "v7x-8"} < set(names([], math.inf, every_size=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.py --vary remat", "does not start with a name and ="),
        ("model.py --vary remat=", "has no values"),
        ("model.py --vary remat=9:1", "must rise"),
        ("model.py --vary remat=1:9:0", "must rise"),
        ("model.py --vary remat=1:x", "is no range of numbers"),
        ("model.py --vary remat=(1,2", "bracket with no partner"),
        ("model.py --vary remat=1:999999999999", "Give its range a larger step"),
        ("model.py --vary remat=1:999 --vary batch_size=1:999", "998,001 candidates"),
        ("model.py --vary remat=a --vary remat=b", "names remat twice"),
        ("model.py --vary remat=a --vary batch=8", "has no such keyword. Did you mean batch_size?"),
        ("model.py --vary batch_size=8", "needs remat"),
        ("model.py --vary remat=a --vary tpu=v5x", "unknown chip 'v5x'"),
        ("model.py --vary remat=a --vary tpu=v5e --tpu v6e", "both name the slices"),
        ("model.py --vary remat=a --vary tpu=v5e,v3 --goal cost", "needs the price of v3"),
        ("model.py --vary remat=a --tpu v5e-8 --max-chips 4", "leaves no slice"),
        ("model.py --target f({n}) --vary m=1", "the target has no {m}"),
        ("model.py --target f({n},{m}) --vary m=1", "has {n}, which has no values"),
        ("model.py --target f({n} --vary n=1", "is not Python"),
        ("model.py --target f(1) --target f(2)", "one target"),
        ("model.py --command train.py", "one target"),
        ("--target f(1)", "needs the file"),
        ("--command train.py --vary n=1", "the command has no {n}"),
        ("missing.py", "missing.py"),
        ("broken.py", "broken.py:1"),
        ("model.py --headroom 10", "such as 0.1 or 10%"),
        ("model.py --global-batch 9:3", "LOW:HIGH"),
        ("model.py --max-step-time 0", "a time above 0"),
        ("model.py --tokens many", "such as 300B"),
        ("model.py --tokens 1B --examples 1B", "not allowed with"),
        ("model.py --html train.py", "is source code"),
    ],
)
def test_bad_input_names_its_cause(project, arguments, message):
    project.model(HOOK)
    project.write("train.py", "")
    project.write("broken.py", "def (")
    result = project.run("plan", *arguments.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_no_trace_is_respected(project):
    project.model(HOOK)
    project.write("pyproject.toml", "[tool.tpulint]\nno-trace = true\n")
    assert "--trace allows it" in project.run("plan", "model.py", "--vary", "remat=a").err
