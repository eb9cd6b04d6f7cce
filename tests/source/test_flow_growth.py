"""The source rules find the innermost fault of deeply nested code, with work that follows the size of the file."""

import pytest

from tpulint.static.flow.interpreter import Interpreter
from tpulint.static.flow.variables import Variables

READ = ("w, loss = step(w, batch)", "float(loss)  # warning: TPU601")


def nest(*heads, body=READ):
    def code(depth):
        levels = [heads[level % len(heads)].format(level) for level in range(depth)] + ["for batch in batches:"]
        lines = [" " * level + head for level, head in enumerate(levels, 1)]
        lines += [" " * (depth + 2) + line for line in body]
        for level in range(depth, 0, -1):
            lines += [" " * level + "except OSError: w = x"] * (levels[level - 1] == "try:")
        return "\n".join(["def fit(w, x):", *lines, ""])

    return code


def comprehensions(depth):
    inner = "[float(step(w, batch)[1]) for batch in batches]"
    return f"{'[' * depth}{inner}{' for _ in data]' * depth}  # warning: TPU601\n"


def clauses(depth):
    return f"[float(step(w, batch)[1]) {'for _ in data ' * depth}for batch in batches]  # warning: TPU601\n"


def chain(link):
    def code(depth):
        links = "".join(f"def f{n}(w):\n {link.format(f'f{n + 1}(w)')}\n" for n in range(depth))
        return links + nest()(0).replace("fit(w, x)", f"f{depth}(w)")

    return code


def shared_parts(depth):
    return nest(body=(*["batch = (batch, batch)"] * depth, *READ))(0)


def through_a_helper(depth):
    code = nest("for i{} in data:", body=(READ[0], *["y = 1"] * 20, "log(loss)"))(depth)
    return f"def log(loss):\n {READ[1]}\n{code}"


SHAPES = {
    "for": nest("for i{} in range(2):"),
    "while": nest("while data.more{}:"),
    "every statement": nest("for i{} in data:", "try:", "if data.flag{}:", "with data:", "while data:"),
    "growing": nest("for i{} in data:", body=("x = jnp.concatenate([x, batch])", "step(w, x)  # warning: TPU202")),
    "helper": through_a_helper,
    "comprehensions": comprehensions,
    "clauses": clauses,
    "calls": chain("{0}; {0}"),
    "calls in loops": chain("for _ in data: {0}; {0}"),
    "shared parts": shared_parts,
}


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(None) or real(*args))
    return calls


@pytest.mark.parametrize("shape", SHAPES)
def test_twice_the_depth_is_no_more_than_four_times_the_work(shape, marked, monkeypatch):
    """Indentation alone makes such a file four times as long. Doubling at each level would be a thousand times."""
    evaluated = counted(monkeypatch, Interpreter, "evaluate")
    marked(SHAPES[shape](10))
    shallow = len(evaluated)
    marked(SHAPES[shape](20))
    assert len(evaluated) - shallow < 4.5 * shallow


def test_a_branch_or_a_loop_costs_what_it_assigns(marked, monkeypatch):
    stored = counted(monkeypatch, Variables, "__setitem__")
    marked("".join(f"if data: a{n} = 1\nfor b{n} in data: pass\n" for n in range(200)) + nest()(0))
    assert 400 < len(stored) < 2000


def test_variables_go_back_to_a_mark():
    names = Variables({"kept": 1, "changed": 2})
    outer = names.mark()
    names["changed"] = 3
    inner = names.mark()
    names["changed"], names["new"], names["changed"] = 4, 5, 6
    assert names.replaced_since(inner) == {"changed": 3, "new": None}
    assert names.undo(outer) == {"changed": 6, "new": 5}
    assert names == {"kept": 1, "changed": 2}
