"""Records as named curves, and the steps at which those pass a level."""

import math

import numpy as np
import pandas as pd
import pytest

from folscope.analysis import shares
from folscope.analysis.arms import Arm
from folscope.analysis.history import History, values_by_step
from folscope.analysis.shares import learning_step
from folscope.errors import InputError
from folscope.probes.registry import find
from folscope.store.declarations import as_stored
from folscope.store.records import Record, as_table
from folscope.store.run_info import Scored

INTEGERS = {"layer": "Int64", "head": "Int64"}
LINEAR = [
    Record("decoded", 0.75, "carry", layer=0),
    Record("decoded", 0.95, "carry", layer=1),
    Record("decoded", 0.1, "carry", layer=1, head=0),
    Record("decoded", 0.5, "carry", symbol="chance"),
    Record("decoded", 0.4, "carry", symbol="shuffled labels"),
]
LLC = [Record("estimate", 10, symbol="step size 1"), Record("estimate", 30, symbol="step size 2")]


def history_of(probe, records, declared=False):
    """`records` are pairs of a step and a record."""
    declarations = as_stored({probe: find(probe).declaration}) if declared else {}
    info = Scored(model="made up", identity={}, declarations=declarations)
    return History("run", info, as_table(probe, records, None).to_pandas().astype(INTEGERS))


def test_layers_are_not_averaged_with_controls_or_heads():
    records = [(1, record) for record in LINEAR]
    run = history_of("mine", records)
    assert run.curve("carry/decoded").last == pytest.approx(0.85)
    tracked = values_by_step(run.catalogue, as_table("mine", records, None).to_pylist())
    assert tracked[1]["carry/decoded"] == pytest.approx(0.85)


def test_parts_that_have_only_a_label_in_common_have_no_mean():
    records = [(1, record) for record in LLC]
    run = history_of("mine", records)
    with pytest.raises(InputError, match=r'not averaged\. Name one, such as "mine/estimate/step size 1"'):
        run.curve("mine/estimate")
    parts = {"mine/estimate/step size 1": 10, "mine/estimate/step size 2": 30}
    assert {curve.name: curve.last for curve in run.listed} == parts
    assert values_by_step(run.catalogue, as_table("mine", records, None).to_pylist()) == {1: parts}


@pytest.mark.parametrize(
    ("probe", "records", "name"),
    [("linear", LINEAR, "carry/decoded/layer 1"), ("llc", LLC, "llc/estimate/step size 2")],
)
def test_a_probes_curves_are_listed_though_they_are_not_searched_for_transitions(probe, records, name):
    run = history_of(probe, [(1, record) for record in records], declared=True)
    assert name in [curve.name for curve in run.listed]


@pytest.mark.parametrize(("end", "step"), [([0.25, 0.75, 1], 75), ([1, 1, 0.25], math.inf)])
def test_an_accuracy_that_falls_back_has_not_passed_yet(end, step):
    accuracy = pd.Series([0, 1, 1, 1, 1, 1, 1, *end], np.arange(0, 100, 10), float)
    run = history_of("accuracy", [(at, Record("accuracy", value, "test", n=24)) for at, value in accuracy.items()])
    assert shares.summary(Arm("main", [run]), "test/accuracy")["passes_50"] == step
    learned = learning_step(accuracy, 24)
    assert (learned.step if learned else math.inf) == step
