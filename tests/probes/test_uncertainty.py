"""The intervals of shares where the answer is known, and figures that tell reliable points from the rest."""

import inside
import numpy as np
import pandas as pd
import pytest
from worlds import World, made_up

from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.experiments.causes.curve_probe import Estimate, lost_share_interval
from folscope.probes import hessian, learning_coefficient
from folscope.report.declared_figures import declared_figure
from folscope.report.drawing import save
from folscope.store.declarations import as_stored
from folscope.store.records import Record, as_table


def test_the_intervals_of_shares_cover_known_ones():
    assert 0.9 < inside.patching_coverage(pairs=64, carried=0.5, trials=300) < 0.99
    assert 0.9 < inside.why_coverage(tests=200, lost=0.5, correlation=0, trials=300)["covered"] < 0.99


@pytest.mark.parametrize("stderr", [0.1, np.nan])
def test_a_gain_that_is_within_its_error_or_has_none_gives_no_interval(stderr):
    assert lost_share_interval(*(Estimate(value, stderr) for value in (0.4, 0.6, 0.5))) is None


def drawn_steps(probe, records, folder):
    """Draw a probe's figure from (step, record) pairs, and return the steps of each line of its first panel."""
    info = made_up(World()).info.model_copy(update={"declarations": as_stored({probe.name: probe.declaration})})
    run = History("run", info, as_table(probe.name, records, None).to_pandas())
    figure = declared_figure(Arm("run", [run]), probe.declaration.sections[0].figures[0])
    figure.panels = [panel for panel in figure.panels if panel]
    table = pd.read_csv(save(figure, folder).with_suffix(".csv")).dropna(subset="value")
    return table[table.panel == table.panel.iloc[0]].groupby("line").step.agg(list).to_dict()


@pytest.mark.parametrize(
    ("probe", "metric", "flag"),
    [(hessian.PROBE, "top_eigenvalue", "reliable"), (learning_coefficient.PROBE, "estimate", "calibrated")],
)
def test_a_point_is_drawn_as_reliable_only_if_it_was_recorded_so(probe, metric, flag, tmp_path):
    records = [(1, Record(metric, 5.0))]  # as an earlier release recorded it
    for step, is_reliable in [(10, 0), (20, 1), (30, 0)]:
        records += [(step, Record(metric, 5.0, stderr=1.0)), (step, Record(flag, is_reliable))]
    expected = {"unreliable from 1": [1, 10], "reliable from 20": [20], "unreliable from 30": [30]}
    assert drawn_steps(probe, records, tmp_path) == expected
