"""When something is learned: the step at which a curve passes a level, and stays beyond it.

A level can time a run that has few points, or that stops right after it, where the detector could not. It times
symbols, circuits, goals, laws and the branches of `why`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve
from folscope.analysis.detector.phases import Transition
from folscope.errors import InputError

LASTING = 5  # measurements in a row beyond the level
_NEAR = 2.0  # a factor in step
_OFF_CENTRE = 0.25  # of a transition's change: how far its level may lie from half-way
_LEAST_FALL = 0.1  # nats


class Arrival(NamedTuple):
    """The step at which a curve passes a level. With `is_bound`, the curve had not arrived by that step."""

    step: float
    is_bound: bool = False


class Target(NamedTuple):
    """A change to be timed: the curve moves by `change` from `start` to `end`, and passes `level` at `step`.

    A target that is not `detected` is the curve's whole change, which has no sudden part.
    """

    step: float
    start: float
    end: float
    level: float
    change: float
    detected: bool = True

    @property
    def sign(self) -> int:
        return 1 if self.change > 0 else -1


def has_arrived(values: pd.Series, level: float, sign: int) -> bool:
    """Say whether a curve's last five measurements are all beyond a level."""
    return len(values) > LASTING and bool((sign * (values.tail(LASTING) - level) > 0).all())


def arrival(values: pd.Series, level: float, sign: int, end_counts: bool = False) -> Arrival | None:
    """Return where the best monotone fit passes a level, on the way to its first stay of five measurements beyond it.

    Without such a stay there is only a bound: the last step short of the level. With `end_counts`, a shorter stay that
    lasts to the last measurement will do. Return None if the curve is never short of the level, or begins with a stay.
    """
    values = values.dropna()
    steps, progress = values.index.to_numpy(float), sign * (values.to_numpy(float) - level)
    short = np.flatnonzero(progress <= 0)
    if not len(short) or short[0] >= LASTING:
        return None
    bound = Arrival(float(steps[short[-1]]), is_bound=True)
    steps, progress = steps[short[0] :], progress[short[0] :]
    ends_of_stays = np.flatnonzero(pd.Series(progress > 0).rolling(LASTING).sum() == LASTING)
    if not len(ends_of_stays) and not (end_counts and progress[-1] > 0):
        return bound
    stop = ends_of_stays[0] + 1 if len(ends_of_stays) else len(steps)
    fit = optimize.isotonic_regression(progress[:stop]).x
    if fit[-1] <= 0:
        return bound
    after = int(np.argmax(fit > 0))
    return Arrival(float(np.interp(0, fit[after - 1 : after + 1], steps[after - 1 : after + 1])))


def arrival_table(arms: Sequence[Arm], name: str, level: float, sign: int = 0, end_counts: bool = True) -> pd.DataFrame:
    """Time every run of these arms, even one that stopped short. Laws, goals and maps are all made from this table.

    A row has the `arm`, `seed`, `run` and `step`. With `is_bound`, the run had not arrived by that step. With
    `from_start`, it was beyond the level from that step, its first. With no `sign`, a curve moves the way it improves.
    A curve that is NaN throughout had not arrived by its last step.
    """
    rows = []
    for arm in arms:
        for run in arm.all_runs:
            curve = run.curve(name)
            side = sign or (1 if _rises(curve, towards=level) else -1)
            known = curve.values.dropna()
            if known.empty:
                when: Arrival | None = Arrival(float(curve.values.index[-1]), is_bound=True)
            else:
                when = arrival(known, level, side, end_counts)
            rows.append([arm.name, run.seed, run, *(when or Arrival(known.index[0])), when is None])
    return pd.DataFrame(rows, columns=["arm", "seed", "run", "step", "is_bound", "from_start"])


def _rises(curve: Curve, towards: float) -> bool:
    """Say whether a curve improves by rising. If that is not declared, it does if it starts below `towards`."""
    return curve.better == "higher" or (curve.better is None and curve.values.bfill().iloc[0] < towards)


def passing_step(values: pd.Series, level: float, sign: int = 1, end_counts: bool = True) -> float | None:
    """Return the step at which a curve first stays beyond a level, as `arrival` times it.

    That is its first step if it starts there, and None if it never does.
    """
    if values.isna().all():
        return None
    when = arrival(values, level, sign, end_counts)
    if when is None:
        return float(values.dropna().index[0])
    return None if when.is_bound else when.step


def final_passing_step(share: pd.Series, level: float) -> float | None:
    """Return the step from which a share stays above the level at every measurement. None if it ends at or below it."""
    share = share.dropna()
    if share.empty or share.iloc[-1] <= level:
        return None
    short = np.flatnonzero(share <= level)
    if not len(short):
        return float(share.index[0])
    crossing = share.iloc[short[-1] : short[-1] + 2]
    return float(np.interp(level, crossing, crossing.index))


def half_way(loss: pd.Series) -> float | None:
    """Return the step at which a loss has come half of the way from its start to its lowest."""
    if len(loss) < 3 or not loss.iloc[0] - loss.min() >= _LEAST_FALL:
        return None
    return passing_step(loss, (loss.iloc[0] + loss.min()) / 2, -1)


def candidates(curve: Curve) -> list[Target]:
    """Return a curve's transitions as targets, or else its whole change, if it has one."""
    return [_at_its_step(curve, transition) for transition in curve.transitions or []] or _whole_change(curve)


def _at_its_step(curve: Curve, transition: Transition) -> Target:
    """Make a target at the curve's own level at the transition's step. A lopsided one is not half-way by then."""
    steps = np.log1p(curve.values.index.to_numpy(float))
    first = max(0, int(np.searchsorted(steps, math.log1p(transition.start))) - 1)
    around = slice(first, int(np.searchsorted(steps, math.log1p(transition.end))) + 1)
    fit = optimize.isotonic_regression(curve.values.to_numpy(float)[around], increasing=transition.change > 0).x
    reach = _OFF_CENTRE * abs(transition.change)
    at_step = np.interp(math.log1p(transition.step), steps[around], fit)
    level = float(np.clip(at_step, transition.level - reach, transition.level + reach))
    return Target(transition.step, transition.start, transition.end, level, transition.change)


def nearest(targets: list[Target], near: float | None) -> Target | None:
    """Return the target nearest to a step, if any is close. Without a step, return the largest."""
    if near is None:
        return max(targets, key=lambda target: abs(target.change), default=None)

    def distance(target: Target) -> float:
        return abs(math.log((1 + target.step) / (1 + near)))

    close = [target for target in targets if distance(target) <= math.log(_NEAR) or target.start <= near <= target.end]
    return min(close, key=distance, default=None)


def target_of(curve: Curve, near: float | None) -> Target:
    """Return the change in a curve that `why` is to explain, or refuse and name the steps at which it moves."""
    targets = candidates(curve)
    if target := nearest(targets, near):
        return target
    if not targets:
        raise InputError(
            f'The curve "{curve.name}" has no transition, and does not improve. So there is no step to explain.'
        )
    steps = ", ".join(f"{target.step:,.0f}" for target in targets)
    raise InputError(f'The curve "{curve.name}" has no transition near step {near:,.0f}. It moves at {steps}.')


def _whole_change(curve: Curve) -> list[Target]:
    values = curve.values.dropna()
    if len(values) < 3:
        return []
    rises = _rises(curve, towards=values.iloc[-1])
    fit = optimize.isotonic_regression(values.to_numpy(float), increasing=rises).x
    change = float(fit[-1] - fit[0])
    if not change:
        return []
    smooth = pd.Series(fit, values.index)
    sign = 1 if rises else -1
    passes = [arrival(smooth, fit[0] + share * change, sign, end_counts=True) for share in (0.5, 0.1, 0.9)]
    step, start, end = (one.step for one in passes if one)
    return [Target(step, start, end, float(fit[0] + change / 2), change, detected=False)]
