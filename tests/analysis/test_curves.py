"""Records as named curves, and the steps at which those pass a level."""

import math

import numpy as np
import pandas as pd
import pytest

from folscope.analysis import shares
from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import arrival_table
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


@pytest.mark.parametrize(
    ("wanted", "values"),
    [
        ({}, [0.75, 0.95, 0.1]),
        ({"layer": 1, "head": None}, [0.95]),
        ({"head": ...}, [0.1]),
        ({"symbol": ...}, [0.5, 0.4]),
        ({"symbol": ["shuffled labels", None], "layer": [0, None]}, [0.75, 0.4]),
        ({"set": "other"}, []),
    ],
)
def test_records_are_selected_by_a_label_a_list_an_empty_cell_or_a_filled_one(wanted, values):
    run = history_of("mine", [(step, record) for step in (1, 2) for record in LINEAR])
    assert run.rows(**wanted).value.tolist() == values * 2
    assert run.rows(step=2, **wanted).step.tolist() == [2] * len(values)


def test_a_curve_is_in_order_of_step_and_has_errors_only_where_no_records_are_combined():
    heads = [(step, Record("score", step + head, head=head, stderr=step / 10)) for step in (2, 1) for head in (0, 4)]
    run = history_of("mine", heads)
    part, mean = run.curve("mine/score/head 4"), run.curve("mine/score")
    assert list(part.values.items()) == [(1, 5), (2, 6)] and part.errors.tolist() == [0.1, 0.2]
    assert list(mean.values.items()) == [(1, 3), (2, 4)] and mean.errors is None


def test_the_table_of_arrivals_tells_a_step_from_either_kind_of_bound():
    curves = [[0, 1, 1, 1, 1, 1], [0] * 6, [1] * 6]
    runs = [history_of("mine", [(10 * at, Record("x", x)) for at, x in enumerate(curve, 1)]) for curve in curves]
    table = arrival_table([Arm("main", runs[:2], stopped=runs[2:])], "mine/x", 0.5, sign=1)
    expected = [[15, False, False], [60, True, False], [10, False, True]]
    assert table[["step", "is_bound", "from_start"]].values.tolist() == expected
