"""Grading, on plain data."""

import re

import pytest

from tpulint.diagnostics.grade import CallFacts, grade
from tpulint.diagnostics.impact import Compiles, Refusal, Saves, Stalls, TimeSpent, Unchecked
from tpulint.diagnostics.problem import Problem, measure
from tpulint.diagnostics.thresholds import KEYS, Thresholds
from tpulint.rules import all_rules

GIB = 2**30
STEP = CallFacts(seconds=0.1, peak_bytes=4 * GIB, hbm_bytes=16 * GIB, hbm_rate=800e9)
DEFAULTS = Thresholds()


def severity(impact, thresholds=DEFAULTS, call=STEP, **fields):
    graded = grade(Problem(None, "message", "remedy", impact, **fields), call, thresholds)
    return graded and graded.severity


def chosen(**values):
    return Thresholds(chosen=tuple(values), **values)


@pytest.mark.parametrize(
    ("impact", "expected"),
    [
        (Refusal(), "error"),
        (Refusal(is_certain=False), "warning"),
        (Stalls(), "warning"),
        (Compiles(2, may_be_meant=True), "warning"),
        (Compiles(1, may_be_meant=True), "note"),
        (Compiles(1), "warning"),
        (Unchecked(), "warning"),
        (Unchecked(was_asked_for=False), "note"),
        (None, "note"),
        (Saves(0.0021), "warning"),
        (Saves(0.0019), "note"),
        (Saves(0.05, obstacle="the data fixes it"), "note"),
        (Saves(peak_bytes=GIB), "warning"),
        (Saves(peak_bytes=GIB // 2), "note"),
    ],
    ids=str,
)
def test_by_impact(impact, expected):
    assert severity(impact) == expected


def test_one_setting_moves_every_time_saving_and_one_every_memory_saving():
    assert severity(Saves(0.004), chosen(saving_share=0.05)) == "note"
    assert severity(Saves(0.0006), chosen(saving_share=0.005)) == "warning"
    assert severity(Saves(0.0), chosen(saving_share=0)) == "note"
    assert severity(Saves(peak_bytes=2 * GIB), chosen(memory_share=0.2)) == "note"


@pytest.mark.parametrize(
    ("peak", "freed", "expected"), [(13, 0.5, "note"), (14, 0.5, "warning"), (20, 0.5, "warning"), (20, 0.1, "note")]
)
def test_a_small_memory_saving_counts_in_a_step_that_is_nearly_full(peak, freed, expected):
    assert severity(Saves(peak_bytes=int(freed * GIB)), call=STEP._replace(peak_bytes=peak * GIB)) == expected


def test_a_threshold_that_the_user_set_takes_the_place_of_the_saving():
    own = {"measures": [measure(1 / 3, step_share=0.05)]}
    assert severity(Saves(0.005), **own) == "warning"
    assert severity(Saves(0.005), chosen(step_share=0.1), **own) == "note"
    assert severity(Saves(0.005), chosen(step_share=0.2), **own) is None
    assert severity(Saves(obstacle="fixed"), chosen(step_share=0.04), **own) == "warning"
    assert severity(Saves(0.005), chosen(pass_share=0.9), **own) == "warning"


@pytest.mark.parametrize("impact", [Saves(0.06), TimeSpent(0.06)], ids=["saved", "spent"])
def test_an_unpriced_op_demotes_only_what_it_could_change(impact):
    def beside(seconds):
        call = STEP._replace(unpriced=("fft",), unpriced_seconds=seconds)
        return severity(impact, call=call, measures=[measure(idle_share=0.6)])

    assert (beside(0.001), beside(10)) == ("warning", "note")


def test_a_guess_or_a_caveat_makes_a_note():
    guessed = STEP._replace(is_guessed=True)
    assert severity(Refusal(), call=guessed) == severity(Saves(0.05), caveat="it may be meant") == "note"
    assert severity(Refusal(), call=guessed, holds_at_any_size=True) == "error"


def test_the_role_of_the_call():
    init, evaluation = STEP._replace(role="init"), STEP._replace(role="evaluation", run_share=0.1)
    assert (severity(Saves(0.05), call=init), severity(Saves(0.001), call=init)) == ("note", None)
    assert (severity(Refusal(), call=init), severity(Saves(peak_bytes=2 * GIB), call=init)) == ("error", "warning")
    assert (severity(Saves(0.01), call=evaluation), severity(Saves(0.03), call=evaluation)) == ("note", "warning")
    assert severity(Saves(0.01), call=STEP._replace(role="training", run_share=0.1)) == "warning"
    assert severity(Saves(0.05), call=STEP._replace(role="training", run_share=0.01)) == "note"


def test_a_call_that_ends_before_the_next_is_sent_gains_nothing_unless_it_was_declared():
    short = STEP._replace(seconds=10e-6)
    assert severity(Saves(5e-6), call=short) == "note"
    assert severity(Saves(5e-6), call=short._replace(is_declared=True)) == "warning"
    assert severity(Saves(1e-6), call=short._replace(is_declared=True, seconds=2e-6)) == "note"


def test_no_rule_names_a_severity(checkout):
    files = list((checkout / "tpulint/rules").rglob("*.py"))
    assert len(files) > len(all_rules())
    assert [file.name for file in files if re.search(r"""["'](note|warning|error)["']""", file.read_text())] == []


def test_each_threshold_but_the_two_for_all_rules_is_declared_by_a_rule():
    assert {key for rule in all_rules() for key in rule.thresholds} == set(KEYS) - {"saving-share", "memory-share"}


def test_memory_saved_under_another_calls_peak_is_a_note_unless_hbm_is_nearly_full():
    saves = Saves(peak_bytes=2 * GIB)
    assert severity(saves, call=STEP._replace(run_peak_bytes=4 * GIB)) == "warning"
    assert severity(saves, call=STEP._replace(run_peak_bytes=5 * GIB)) == "note"
    assert severity(saves, call=STEP._replace(peak_bytes=15 * GIB, run_peak_bytes=16 * GIB)) == "warning"


def test_a_rare_evaluation_keeps_its_large_saving_as_a_note():
    rare = STEP._replace(role="evaluation", run_share=0.01)
    assert (severity(Saves(0.09), call=rare), severity(Saves(0.001), call=rare)) == ("note", None)
