"""What the axes of a panel of lines span, in the figure and on the page."""

import pandas as pd
import pytest
from matplotlib.figure import Figure as Canvas

from folscope.report import drawing, exploring
from folscope.report.figure import Figure, Lines, over_seeds


def panel_of(values, steps=(0, 5, 10, 20), **options):
    return Lines("panel", {"line": over_seeds([pd.Series(values, steps)])}, **options)


def axes_of(panel):
    return drawing.draw(Figure("name", "title", "caption", [panel]), Canvas()).axes[0]


def test_a_change_too_small_to_matter_does_not_fill_the_panel():
    flat = panel_of([0.030, 0.030, 0.031, 0.032], baselines={"untrained": 0.05}, least_span=0.1)
    assert axes_of(flat).get_ylim() == pytest.approx((-0.01, 0.09))
    assert exploring.chart(Figure("name", "", "", [flat]))[0]["limits"] == pytest.approx((-0.01, 0.09))


def test_a_large_change_is_shown_whole():
    low, high = axes_of(panel_of([0.03, 0.03, 0.5, 0.9], least_span=0.1)).get_ylim()
    assert low < 0.03
    assert high > 0.9


@pytest.mark.parametrize(("steps", "first"), [((0, 5, 10, 20), 5), ((0, 1, 10, 20), 0)])
def test_no_long_stretch_of_the_axis_is_spent_before_the_first_measurement(steps, first):
    assert axes_of(panel_of([4, 3, 2, 1], steps)).get_xlim() == (first, 20)
