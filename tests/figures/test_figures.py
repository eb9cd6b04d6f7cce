"""MFU, prices, the verdict, and how the reports give them."""

import re

import jax
import jax.numpy as jnp
import pytest

import tpulint
from tpulint.base.errors import UsageError
from tpulint.base.units import count
from tpulint.hardware.chips import published_chip
from tpulint.hardware.prices import price_of
from tpulint.report.figures import between, dollars
from tpulint.session.settings import Settings


def test_mfu_leaves_out_rematerialised_work(bf16):
    def target(wrap):
        def loss(w, x):
            return jnp.tanh(wrap(lambda w: jnp.tanh(x @ w))(w)).sum()

        return tpulint.lint(jax.value_and_grad(loss), bf16(4096, 4096), bf16(8192, 4096)).targets[0]

    plain, again = target(lambda f: f), target(jax.checkpoint)
    assert plain.mfu == pytest.approx(plain.mxu_use) == pytest.approx(4 * 8192 * 4096**2 / 197e12 / plain.seconds)
    assert again.mfu == pytest.approx(again.mxu_use * 2 / 3)
    assert plain.examples_per_second == pytest.approx(8192 / plain.seconds)
    assert plain.seconds_range[0] < plain.seconds < plain.seconds_range[1]


def test_idle_devices_lower_the_mfu(bf16):
    (target,) = tpulint.lint(lambda w, x: x @ w, bf16(1024, 1024), bf16(2, 512, 1024), tpu="v5e-8").targets
    assert (target.examples, target.mfu) == (2, pytest.approx(target.mxu_use / 4))


@pytest.mark.parametrize(
    ("name", "price"), [("v5e", 1.2), ("v5e-256", 307.2), ("2xv6e-8", 43.2), ("v4-8", 12.88), ("v7x", 6), ("v7x-8", 48)]
)
def test_a_slice_costs_its_chips(name, price):
    assert price_of(published_chip(name), {}).dollars_per_hour == price


def test_a_chip_with_no_list_price_takes_the_users():
    chip = published_chip("v3-8")
    assert (price_of(chip, {}), price_of(chip, {"v3": 2})) == (None, (8, "the prices setting"))


@pytest.mark.parametrize(
    ("prices", "error"),
    [
        (1.2, "a table of dollars"),
        ({"v9": 1}, "unknown chip 'v9'"),
        ({"v5e-8": 1}, "a price is for one chip"),
        ({"v6e": 1, "trillium": 2}, "two prices"),
        *(({"v5e": price}, "not negative") for price in (-1, "1.2", True, float("nan"), float("inf"))),
    ],
)
def test_a_wrong_price_is_explained(prices, error, tmp_path):
    with pytest.raises(UsageError, match=error):
        Settings().updated({"prices": prices}, tmp_path, str)


def test_figures_in_words():
    assert list(map(count, (0.512, 999.6, 41_945_088, 8.03e9))) == ["0.512", "1k", "41.9M", "8.03B"]
    assert list(map(dollars, (0, 0.00123, 9.6, 4300.8))) == ["$0.00", "$0.0012", "$9.60", "$4,301"]
    assert (between("1.7 ms", "2.8 ms"), between("900 µs", "1.2 ms")) == ("1.7 to 2.8 ms", "900 µs to 1.2 ms")


MODEL = """
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

    def split(params, tokens):
        return params["embed"][tokens] @ params["up"] @ params["down"]

    def tiny(w, x):
        return jax.lax.scan(lambda x, _: (jnp.tanh(x @ w), None), x, None, 100)[0]

    def tpulint_targets():
        def array(shape, *spec, dtype="bfloat16"):
            return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(Mesh(jax.devices(), (AXIS,)), P(*spec)))

        params = {"embed": array((128, 1024)), "up": array((1024, 1024), None, AXIS), "down": array((1024, 1024), AXIS)}
        small = jax.ShapeDtypeStruct((128, 128), "bfloat16")
        return {"split": (split, (params, array((16, 512), dtype="int32"))), "tiny": (tiny, (small, small))}

    AXIS = "[b]<i>"
"""


def test_every_report_gives_the_same_figures(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    project.model(MODEL)
    project.write("pyproject.toml", "[tool.tpulint]\ntpu = 'v5e-8'\nprices = { v5litepod = 0.5 }\n")
    targets = project.run("profile", "model.py", "--output-format", "json").targets
    split = targets["split"]
    (row,) = split["collectives"]
    assert (row["kind"], row["axes"], row["line"], row["bytes"]) == ("all-reduce", {"[b]<i>": 8}, 6, 16 * 512 * 2048)
    assert row["exposed_seconds"] == pytest.approx(split["network_seconds"])
    assert (split["dollars_per_hour"], sum(split["memory"].values())) == (4, split["peak_bytes"])
    assert split["memory"]["weights"] == 2 * 128 * 1024 + 2 * 2 * 1024 * 128
    rate = count(16 * 512 / split["seconds"])
    brief = project.run("model.py").out
    assert f"2.23M parameters, {count(16 / split['seconds'])} examples/s, {rate} tokens/s, MFU" in brief
    assert "$4.00 an hour" in brief
    assert "led by all-reduce over [b]<i>=8 at model.py:6" in brief
    assert ("memory: " in brief, "memory: 768 KiB weights" in project.run("-v", "model.py").out) == (False, True)
    profile = project.run("profile", "model.py", "--html", "page.html").out
    assert re.search(r"model.py:6 +all-reduce +\[b\]<i>=8 +1 +16 MiB", profile)
    page = (project.root / "page.html").read_text()
    assert all(f"{rate}/s" in text and "the price in your settings" in text for text in (profile, page))
    assert ("[b]&lt;i&gt;=8" in page, "<i>" in page) == (True, False)
    # Each verdict, and the bound of the Total under it.
    verdicts = re.findall(r"(?s)(\w+)-bound: .*?\n  Total +\S+ \S+ +100% +(\w+)", profile)
    assert verdicts == [("Network", "network"), ("Overhead", "overhead")]
    assert [target["limit"] for target in targets.values()] == ["network", "overhead"]
    assert sum(split["limits"].values()) == pytest.approx(1)
