from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.cost.waste import LineWaste
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, copy_problems

_WORDS = {
    "restack": (
        "{} is sliced and stacked again, which copies all of it",
        "update the one array in place with .at[layer, ...].set(), or keep a list of arrays; donate either",
    ),
    "append": (
        "appending copies all of {}",
        "allocate the full length once, write into it with dynamic_update_slice, and donate it",
    ),
    "join": (
        "joining arrays into {} is a pass over HBM of its own",
        "feed the pieces to separate matmuls and add the results, or join the weights so that one matmul makes it",
    ),
}


def check(subject: Subject) -> Iterator[Problem]:
    def word(line: LineWaste) -> Wording:
        op, (message, advice) = line.worst.op, _WORDS[line.worst.how]
        is_the_work = line.worst.how == "join" and not subject.timeline.matmuls
        return Wording(
            message.format(op.outputs[0]),
            advice,
            f"{plural(len(op.inputs), 'piece')} into {op.outputs[0]}",
            "there is no matmul to do it for free" if is_the_work else "",
        )

    return copy_problems(subject, RULE.code, _WORDS, word)


RULE = Rule("TPU303", "copying-join", "A concatenate or stack copies a large array", check, thresholds=THRESHOLDS)
