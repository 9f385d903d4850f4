"""Curves as a matplotlib figure that the user goes on with."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from folscope.analysis.arms import Arm
from folscope.errors import InputError
from folscope.report.drawing import COLOURS, baseline_dashes, log_step_axis
from folscope.report.figure import named_line, transition_steps

_SIZE = (5.5, 3.2)  # inches


class NotebookCanvas(Canvas):
    """It shows itself in a notebook without pyplot, whose global state is left alone."""

    def _repr_png_(self) -> bytes:
        from io import BytesIO

        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def plot_curves(arms: Sequence[Arm], names: Sequence[str], axes: Axes | None = None) -> Any:
    """Seeds are bands, and each transition that most of them have is a dotted line with its step."""
    if not names:
        raise InputError("Name at least one curve to plot.")
    curves = [arms[0].first.curve(name) for name in names]
    if axes is None:
        axes = NotebookCanvas(_SIZE, layout="constrained").subplots()
    steps: list[float] = []
    drawn = [(arm, curve) for curve in curves for arm in arms if arm.curves(curve.name)]
    for number, (arm, curve) in enumerate(drawn):
        band, colour = named_line(arm, curve.name), COLOURS[number % len(COLOURS)]
        label = _label({curve.label: len(curves) > 1 or len(arms) == 1, arm.name: len(arms) > 1})
        axes.plot(band.index, band.value, color=colour, marker="." if len(band) < 15 else "", label=label)
        axes.fill_between(band.index, band.low, band.high, color=colour, alpha=0.18, lw=0)
        steps += list(band.index)
        for step in transition_steps(arm, curve.name):
            axes.axvline(step, color=colour, ls=":", lw=1)
            axes.text(step, 1.01, f"{step:,.0f}", color=colour, ha="center", transform=axes.get_xaxis_transform())
    for label, value in curves[0].baselines.items() if len(curves) == 1 else ():
        axes.axhline(value, color="0.25", ls=baseline_dashes(label), lw=0.9, label=label)
    log_step_axis(axes, min(steps), max(steps))
    axes.set_xlabel("step")
    axes.set_ylabel(", ".join(dict.fromkeys(curve.unit for curve in curves if curve.unit)) or "value", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return axes.figure


def _label(parts: Mapping[str, bool]) -> str:
    """With a leading space, since matplotlib hides a label that starts with an underscore."""
    return " " + ": ".join(part for part, wanted in parts.items() if wanted)
