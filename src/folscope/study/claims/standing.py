"""Whether a run can speak to a claim. Not seeing an effect counts against it only if it could have been seen."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from folscope.analysis.curves import Curve
from folscope.analysis.detector.phases import Transition
from folscope.analysis.history import History, noise_scale
from folscope.analysis.verdicts import Refuted
from folscope.errors import Untestable

T = TypeVar("T")
STUDYS_BATCH = 491_520  # tokens a step
EARLY_SHARE = 0.1  # of the warm-up: the study's step 100
LEAST_LEARNING = 0.1  # the share of its first value by which training loss must fall
DIVERGED_ABOVE = 0.1  # the share of its fall by which training loss ends above its lowest
CLAIMED_SIZE = 0.2  # of a curve's range. The study's steps were seen by eye, a handful to a curve
STEP_LENGTH = 3.3  # a factor in step, from the start of such a step to its end
FEWEST_POINTS = 8


def trusted_step(run: History) -> int:
    """Return the last step at which a run can be judged.

    A run that stops early at a smaller batch stands in for the study's only until the gradient's noise scale exceeds
    its batch. Any other run, or one that did not measure that, is an experiment in its own right.
    """
    batch = run.info.tokens_per_step or 0
    scale = noise_scale(run)
    if scale.empty or batch >= STUDYS_BATCH or run.config.train.last_step == run.config.train.steps:
        return run.last_step
    too_noisy = scale > batch
    return int(too_noisy.index[~too_noisy.cummax()].to_numpy().max(initial=0))


def limit_of_trust(runs: Sequence[History]) -> str:
    """Return a note on the steps that cannot be trusted, or an empty string if there are none."""
    if all(trusted_step(run) == run.last_step for run in runs):
        return ""
    return (
        f"The gradient's noise outgrows this batch after step {min(map(trusted_step, runs)):,} at the earliest. "
        "Later transitions may be effects of the small batch, even if all seeds have them."
    )


def on_sound_steps(test: Callable[[History], T]) -> Callable[[History], T]:
    """Wrap a test so that it sees only the trusted steps, and only of a run that learned and did not diverge."""

    def guarded(run: History) -> T:
        trusted = run.until(trusted_step(run))
        require_step(trusted, 1)
        loss = measured(trusted, "train/loss").values
        smoothed = loss.rolling(max(1, len(loss) // 10)).mean()
        first, lowest, last = loss.iloc[0], smoothed.min(), smoothed.iloc[-1]
        if last > (1 - LEAST_LEARNING) * first:
            raise Untestable("The model has learned next to nothing: its training loss fell by under a tenth.")
        if last - lowest > DIVERGED_ABOVE * (first - lowest):
            raise Untestable("The run diverged: its training loss has given back over a tenth of its fall.")
        return test(trusted)

    return guarded


def measured(run: History, name: str, points: int = 1) -> Curve:
    """Return a curve, or raise `Untestable` if it has fewer than `points` values."""
    curve = run.get(name)
    if curve is None:
        raise Untestable(f"The curve {name} was not measured.")
    if len(curve.values) < points:
        raise Untestable(f"The curve {name} has too few points.")
    return curve


def transitions_of(run: History, name: str, sign: int = 0) -> list[Transition]:
    """Return a curve's transitions. With a `sign`, only its falls (-1) or rises (1)."""
    transitions = measured(run, name).transitions
    if transitions is None:
        raise Untestable(f"The curve {name} has too few points.")
    return [transition for transition in transitions if transition.change * sign >= 0]


def first_transitions(
    run: History, name: str, count: int, sign: int = 0, until: float | None = None
) -> list[Transition]:
    """Return the curve's transitions of a sign, of which a claim needs `count` by step `until`, or by the end.

    Too few refute the claim if the run has come that far, and one of the study's size would have been found.
    """
    transitions = transitions_of(run, name, sign)
    if len(transitions) >= count:
        return transitions
    require_power(run, name, sign, until)
    kind = {-1: "fall", 0: "transition", 1: "rise"}[sign]
    ordinal = ("", "second ", "third ")[len(transitions)]
    lack = f"{run.curve(name).label} has no {ordinal}{kind}{'' if until is None else ' in time'}"
    raise Refuted(f"{lack}, and one of the study's size would have been found.")


def ended(transition: Transition) -> Transition:
    """Return the transition, or raise `Untestable` if it is under way, since its middle and size are then unknown."""
    if transition.under_way:
        raise Untestable("A transition that would decide it is still under way where judging ends.")
    return transition


def all_hold(*clauses: Callable[[], object]) -> bool:
    """Say whether every clause holds. One that fails or raises `Refuted` decides, even if another is untestable."""
    doubts = []
    for clause in clauses:
        try:
            if not clause():
                return False
        except Untestable as doubt:
            doubts.append(doubt)
    if doubts:
        raise doubts[0]
    return True


def early_step(run: History) -> float:
    """Return the step that corresponds to the study's step 100."""
    return EARLY_SHARE * run.config.train.warmup


def require_step(run: History, step: float | None = None) -> None:
    """Raise `Untestable` unless the run has reached a step, by default the end of its schedule."""
    needed = run.config.train.steps if step is None else step
    if run.last_step < needed:
        raise Untestable(f"The run counts only up to step {run.last_step:,}, and this needs step {needed:,.0f}.")


def require_power(run: History, name: str, sign: int = 0, until: float | None = None) -> None:
    """Require that a fall (-1), a rise (1) or either (0) of the study's size would have been found by step `until`.

    By default that is the end. A transition is dated by its middle, so the run must go half a transition's length
    beyond `until`. The size is always a share of the whole range: a flat start has no range of its own.
    """
    require_step(run, None if until is None else min(until * math.sqrt(STEP_LENGTH), run.config.train.steps))
    part = run if until is None else run.until(math.ceil(until))
    transitions_of(part, name)
    curve = part.curve(name)
    size = CLAIMED_SIZE * np.ptp(run.curve(name).values)
    shows_a_rise = sign < 0 or curve.smallest_rise <= size
    shows_a_fall = sign > 0 or curve.smallest_fall <= size or greatest_other_fall(curve) < size
    if not (shows_a_rise and shows_a_fall):
        raise Untestable(f"The curve {name} is too noisy or too sparse to show a step of a fifth of its range.")
    if (early := curve.early_change) and early.change * sign >= 0 and abs(early.change) > size:
        raise Untestable(f"The curve {name} has too few points at its start, where it is already moving.")


def greatest_other_fall(curve: Curve) -> float:
    """Return the most that the curve falls within the length of one step, outside the falls that were found.

    This bounds what the detector has missed, even where it is not sensitive. Spikes of one point do not count.
    """
    values = curve.values[curve.values.index > curve.origin].dropna().rolling(3, center=True, min_periods=1).median()
    steps = values.index.to_numpy(float)
    start, end = steps[:, None], steps[None, :]
    if (np.diff(np.log(steps - curve.origin)) > np.log(STEP_LENGTH)).any():
        return np.inf
    is_stretch = (start < end) & (end - curve.origin <= STEP_LENGTH * (start - curve.origin))  # [start, end]
    for fall in (transition for transition in curve.transitions or [] if transition.change < 0):
        is_stretch &= (end <= fall.start) | (start >= fall.end)
    return float(np.subtract.outer(values.to_numpy(), values.to_numpy())[is_stretch].max(initial=0))


def require_trained_tokens(run: History, name: str) -> None:
    baselines = measured(run, name).baselines
    if baselines.get("trigram", 0) > baselines.get("uniform", np.inf):
        raise Untestable(
            f"The tokens of {name} were hardly trained: a trigram model does worse there than a blind guess."
        )
