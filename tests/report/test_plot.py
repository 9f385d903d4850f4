"""A figure shows what was measured."""

import re
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure as Canvas
from running import folscope

from folscope.analysis.arms import Arm
from folscope.analysis.history import History
from folscope.errors import InputError
from folscope.report import drawing, plot
from folscope.report.drawing import palette
from folscope.report.figure import Figure, Heat, Intervals, Lines, named_line, outline, over_seeds
from folscope.report.templates import WEB
from folscope.store.records import SCHEMA, save_csv
from folscope.store.run_info import Scored


def run_of(*curves):
    frame = pd.concat(map(pd.DataFrame, curves)).reindex(columns=SCHEMA.names)
    return History("run", Scored(model="run", identity={}), frame)


def training_loss(values):
    return run_of({"step": np.arange(1, len(values) + 1), "probe": "train", "metric": "loss", "value": values})


def test_a_figures_table_holds_each_measurement_at_its_own_step():
    values = np.random.default_rng(0).normal(3, 0.1, 1500)
    panel = Lines("panel", {"loss": named_line(Arm("main", [training_loss(values)]), "train/loss")})
    table = Figure("name", "", "", [panel]).table()
    assert table.step.tolist() == list(range(1, 1501)) and table.value.tolist() == values.tolist()


def test_the_picture_of_a_dense_line_keeps_its_ends_and_its_spikes():
    values = pd.Series(np.random.default_rng(0).normal(3, 0.1, 100_000), np.arange(1, 100_001))
    values[[77_777, 88_888]] = [9, -9]
    drawn = outline(over_seeds([values])).value
    assert len(drawn) < 2000 and {1, 77_777, 88_888, 100_000} <= set(drawn.index) and drawn.equals(values[drawn.index])


def test_a_short_run_does_not_cut_the_others_and_its_end_is_marked():
    arm = Arm("main", [training_loss([1.0] * 5), training_loss([3.0] * 10)])
    mean, mark = plot.plot_curves([arm], ["train/loss"]).axes[0].lines
    assert mean.get_ydata().tolist() == [2] * 5 + [3] * 5 and list(mark.get_xdata()) == [5]


def test_a_measure_by_depth_is_a_line_for_each_depth():
    labels = {"step": [1, 2], "probe": "loss", "set": "validation", "metric": "loss_by_depth"}
    run = run_of(*(labels | {"symbol": str(depth), "value": float(depth)} for depth in (10, 1, 2)))
    lines = plot.plot_curves([Arm("main", [run])], ["validation/loss_by_depth"]).axes[0].lines
    assert [line.get_ydata()[0] for line in lines] == [1, 2, 10]
    assert [line.get_label().strip() for line in lines] == ["1", "2", "10"]


def test_a_plot_can_hide_its_marks_and_rename_its_legend(tmp_path):
    steps = np.arange(1, 200)
    pd.DataFrame({"step": steps, "a": 1.0 * (steps > 50), "b": 2.0}).to_csv(tmp_path / "log.csv", index=False)
    command = ["plot", tmp_path / "log.csv", "--curve", "a", "--curve", "b", "--out", tmp_path / "x.svg"]

    def texts(*options):
        folscope(*command, *options)
        return {text.strip() for text in re.findall(r">([^<>]+)</text>", (tmp_path / "x.svg").read_text("utf-8"))}

    plain, changed = texts(), texts("--no-marks", "--label", "_ours", "--label", "$theirs$")
    assert plain - changed in ({"a", "b", "50"}, {"a", "b", "51"}) and changed - plain == {"_ours", "$theirs$"}
    assert "one label for each line" in folscope(*command, "--label", "one", code=2).err
    assert "tokens per step are not recorded" in folscope(*command, "--against", "tokens", code=2).err


@pytest.mark.parametrize(("count", "ordered"), [(8, False), (3, True), (64, False)])
def test_every_colour_has_a_contrast_of_3_to_1_in_its_theme(count, ordered):
    def luminance(colour):  # as WCAG 2.1 defines it
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in to_rgb(colour)]
        return np.dot([0.2126, 0.7152, 0.0722], linear)

    papers = re.findall(r"--paper: (#\w+)", (WEB / "page.css").read_text("utf-8"))
    for colours in palette(count, ordered):
        for pair in zip(colours, papers, strict=True):
            darker, lighter = sorted(map(luminance, pair))
            assert (lighter + 0.05) / (darker + 0.05) >= 3, pair


def test_a_huge_png_is_refused_before_it_is_rendered(tmp_path, monkeypatch):
    monkeypatch.setattr(Canvas, "savefig", None)
    figure = plot.figure_of_curves([Arm("main", [training_loss([1.0, 2.0])])], ["train/loss"], plot.View())
    with pytest.raises(InputError, match="too large for a PNG"):
        plot.save_plot(figure, tmp_path / "huge.png", 100, 100)


LONG = "accuracy on new problems of the task conclude, with the rule"
RISING = over_seeds([pd.Series([0.0, 0.5, 1.0, 1.0], [1, 10, 100, 1000])])
ROWS = pd.DataFrame({"value": 1.0, "low": 0.0, "high": np.inf}, [f"{LONG} MP", f"{LONG} MT"])
CROWDED = {
    "two long names": [Lines("", {f"{LONG} MP": RISING, f"{LONG} MT": RISING}, unit=LONG)],
    "many lines": [Lines("", {f"a line called {number}": RISING for number in range(12)})],
    "long titles": [Lines(LONG, {"line": RISING}, {"a baseline": 0.5})] * 3,
    "long rows": [Intervals("", ROWS, "delay against the placebo (steps)")],
    "a heat map": [Heat(LONG, pd.DataFrame(0.5, ROWS.index, pd.Index([1, 10, 100], name="step")), (0, 1))],
}


@pytest.mark.parametrize(
    ("case", "width"), [*((case, None) for case in CROWDED), ("two long names", 3.25), ("many lines", 3.25)]
)
def test_no_label_leaves_its_figure_and_the_legend_covers_no_panel(case, width):
    with mpl.rc_context(drawing.STYLE):
        canvas = drawing.draw(Figure("name", "", "", CROWDED[case], bands="Bands: 90% CI"), Canvas(), width)
        canvas.draw_without_rendering()
        drawn, whole = canvas.get_tightbbox(), canvas.bbox_inches.padded(0.01)
    assert whole.contains(*drawn.p0) and whole.contains(*drawn.p1)
    for legend in canvas.legends:
        assert not any(legend.get_window_extent().overlaps(axes.get_tightbbox()) for axes in canvas.axes)
    if case == "two long names":
        assert [text.get_text()[-2:] for text in canvas.legends[0].texts] == ["MP", "MT"]


def test_curves_of_unlike_units_get_an_axis_each():
    labels = {"step": [1, 2, 3], "value": 0.5, "set": "test"}
    run = run_of(labels | {"probe": "loss", "metric": "loss"}, labels | {"probe": "accuracy", "metric": "accuracy"})
    panels = plot.plot_curves([Arm("main", [run])], ["test/loss", "test/accuracy"]).axes
    assert [(len(axes.lines), "nats" in axes.get_ylabel()) for axes in panels] == [(1, True), (1, False)]
    assert len(plot.plot_curves([Arm("main", [run])], ["test/loss", "test/accuracy"], Canvas().subplots()).axes) == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
@pytest.mark.parametrize("name", ["x.pdf", "x.svg", "x.png", "x.csv"])
def test_a_full_disk_is_named_and_the_earlier_file_kept(name, tmp_path):
    out, log = tmp_path / name, pd.DataFrame({"step": range(1, 6), "loss": range(5)})
    out.write_text("earlier")
    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / f".{name}.partial").symlink_to("/dev/full")
    if name == "x.csv":
        with pytest.raises(InputError) as refusal:
            save_csv(log, out)
        said = str(refusal.value)
    else:
        said = folscope("plot", tmp_path / "log.csv", "--curve", "loss", "--out", out, code=2).err
    assert f"{out}: could not be written: No space left" in said and out.read_text() == "earlier"
