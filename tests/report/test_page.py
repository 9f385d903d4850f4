import json
import re

import numpy as np
import pandas as pd
import pytest
from running import folscope, sets
from worlds import World, arm

from folscope import open_run
from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.report.chapters import Additions
from folscope.report.exploring import library
from folscope.report.page import write_report
from folscope.store.report_folder import ReportFolder
from folscope.study.page import figures as study_figures


def test_each_figure_comes_in_three_forms_and_plots_the_records(smoke):
    names = {path.stem for path in smoke.glob("figures/*.svg")}
    assert len(names) >= 15 and all((smoke / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF") for name in names)
    drawn = pd.read_csv(smoke / "figures/held-out-rules.csv").query("line.str.endswith('(C9), held out')")
    stored = open_run(smoke).metrics().query("rule == 'C9' and metric == 'loss' and symbol.isna()")
    assert drawn.value.tolist() == pytest.approx(stored.value.tolist())
    assert (drawn.high - drawn.value).tolist() == pytest.approx(stored.stderr.tolist())


def test_the_explorer_has_the_same_values_as_the_named_curves(smoke):
    run = History.read(smoke)
    curves = library([Arm("main", [run])], (), Additions())["curves"]
    assert len(curves) > 100
    for curve in curves[::7]:
        (line,), expected = curve["lines"], run.curve(curve["name"]).values.dropna()
        assert line["steps"] == expected.index.tolist(), curve["name"]
        assert line["value"] == pytest.approx(expected.tolist(), rel=1e-3), curve["name"]


@pytest.mark.parametrize(
    "settings", [{"probes__cheap_points": 0, "probes__expensive_points": 0}, {"train__stop_at": 0}]
)
def test_a_run_with_no_probes_or_no_steps_has_a_report(settings, corpus_folder, tmp_path):
    folscope("run", "smoke", "--out", tmp_path, "--corpus", corpus_folder, *sets(**settings))
    assert "What was learned when" in (tmp_path / "report.html").read_text("utf-8")


def test_every_transition_that_a_figure_marks_is_in_the_table(tmp_path):
    main = arm(World(), range(3))
    write_report([main], "made up", ReportFolder(tmp_path), Additions(figures=list(study_figures.figures([main]))))
    page = (tmp_path / "report.html").read_text("utf-8")
    marked = {mark["step"] for marks in re.findall(r'"transitions":(\[.*?\])', page) for mark in json.loads(marks)}
    listed = pd.read_csv(tmp_path / "tables/transitions.csv").step
    assert len(marked) > 5 and all(np.isclose(listed, step).any() for step in marked)
