"""Transitions as lines of text."""

import math
from collections.abc import Iterator

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve
from folscope.analysis.history import History
from folscope.analysis.seeds import by_seed, matched


def of_curve(name: str, curve: Curve) -> Iterator[str]:
    if curve.transitions is None:
        return
    yield f"{name}: {len(curve.transitions) or 'none'}\n"
    for transition in curve.transitions:
        yield (
            f"  step {transition.step:,.1f} (90% interval {transition.low:,.1f} to {transition.high:,.1f}), "
            f"change {transition.change:+.3g}, of which {transition.size:+.3g} above the trend"
            + "".join(f"; {remark}" for remark in transition.remarks)
            + "\n"
        )
    a_step = "a further step" if curve.transitions else "a step"
    if math.isinf(curve.smallest_step):
        yield f"  {a_step} could have been missed, whatever its size\n"
    elif curve.smallest_step:
        yield f"  {a_step} of {curve.smallest_step:.2g} would have been found nine times in ten\n"


def across_seeds(runs: list[History]) -> Iterator[str]:
    arm = Arm("logs", runs)
    for name in dict.fromkeys(curve.name for run in runs for curve in run.analysed):
        if len(arm.curves(name)) > 1:
            transitions = matched(by_seed(arm, name))
            yield f"{name}, matched between {len(arm.curves(name))} runs: {len(transitions) or 'none'}\n"
            for transition in transitions:
                low, high = transition.span
                yield (
                    f"  step {transition.step:,.1f} ({low:,.1f} to {high:,.1f}), "
                    f"change {transition.mean('change'):+.3g}, in {len(transition.members)} of {transition.seeds}\n"
                )
