"""Transitions as lines of text."""

import math
from collections.abc import Iterator

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve
from folscope.analysis.detector.phases import Transition
from folscope.analysis.history import History


def of_curve(name: str, curve: Curve) -> Iterator[str]:
    """Yield lines that list a curve's transitions, and say what the detector could have missed."""
    if curve.transitions is None or curve.searched is None:
        return
    early = curve.early_change
    yield f"{name}: {len(curve.transitions) or ('none that can be placed' if early else 'none')}\n"
    if early:
        yield f"  change {early.change:+.3g} by step {_step(early.step)}, too early to be placed\n"
    for transition in curve.transitions:
        change = f"change {transition.change:+.3g}, of which {transition.size:+.3g} above the trend"
        yield "; ".join([f"  {_when(transition)}, {change}", *transition.remarks]) + "\n"
    if curve.smallest_step:
        first, last = curve.searched
        yield f"  between steps {_step(first)} and {_step(last)}, {_sensitivity(curve)}\n"


def _step(step: float) -> str:
    """Format a step, with decimals, since a log may count in fractions of an epoch."""
    return f"{step:,.1f}" if step >= 10 else f"{step:.3g}"


def _when(transition: Transition) -> str:
    if transition.under_way:
        return f"from step {_step(transition.start)}"
    return f"step {_step(transition.step)} (90% interval {_step(transition.low)} to {_step(transition.high)})"


def _sensitivity(curve: Curve) -> str:
    a = "a further" if curve.transitions else "a"
    sizes = {"rise": curve.smallest_rise, "fall": curve.smallest_fall}
    may_be_share = not curve.unit and curve.values.dropna().between(0, 1).all()  # a log does not say
    largest, any_size = (1, "up to 1") if may_be_share else (math.inf, "any size")
    found = [f"{a} {kind} of {size:.2g}" for kind, size in sizes.items() if size < largest]
    missed = [f"{a} {kind}" for kind, size in sizes.items() if size >= largest]
    clauses = []
    if found:
        clauses.append(f"{' or '.join(found)} would have been found nine times in ten")
    if missed:
        clauses.append(f"{' or '.join(missed)} of {any_size} could have been missed")
    return "; ".join(clauses)


def across_seeds(runs: list[History]) -> Iterator[str]:
    """Yield lines that list the transitions of each curve that these seeds share, matched between them."""
    from folscope.analysis.seeds import matched  # scipy.stats is slow to import

    arm = Arm("logs", runs)
    for name in dict.fromkeys(curve.name for run in runs for curve in run.analysed):
        if len(arm.curves(name)) > 1:
            transitions = matched(arm, name)
            yield f"{name}, matched between {len(arm.curves(name))} runs: {len(transitions) or 'none'}\n"
            for transition in transitions:
                low, high = transition.span
                when = f"step {_step(transition.step)} ({_step(low)} to {_step(high)})"
                if transition.under_way:
                    when = f"from step {_step(transition.mean('start'))}, still under way"
                share = f"{len(transition.members)} of {transition.seeds}"
                yield f"  {when}, change {transition.mean('change'):+.3g}, in {share}\n"
