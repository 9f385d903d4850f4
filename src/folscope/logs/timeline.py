"""A log reduced to the training that counts: one finite value a step, and nothing that a rollback abandoned."""

import numpy as np
import pandas as pd

from folscope.errors import InputError
from folscope.logs.log import Log, OddCurve, listed

_MOST_ROLLBACKS = 200


def settle(log: Log) -> None:
    """In place. A curve that cannot be settled moves to the log's faults."""
    for name in [name for name in log.curves if name.endswith("_step") and _has_own_counter(log, name)]:
        where = f"{log.source}:{log.curves.pop(name).index[0]}"
        log.faults.append(OddCurve(f'{where}: "{name}" is logged against a counter of its own, not the training step.'))
    if not log.curves:
        return
    first_step = log.first_step
    _roll_back_with_longest(log, first_step)
    for name in list(log.curves):
        try:
            log.curves[name] = _one_value_a_step(log, name, first_step)
        except OddCurve as fault:
            log.faults.append(fault)
            del log.curves[name]


def _has_own_counter(log: Log, name: str) -> bool:
    """Lightning numbers a metric of validation batches by those batches, so it lags behind the rows before it."""
    steps = log.curves[name].step
    others = [curve.step.drop(steps.index, errors="ignore") for other, curve in log.curves.items() if other != name]
    if not others:
        return False
    furthest = pd.concat(others).groupby(level=0).max().cummax().reindex(steps.index, method="ffill")
    return bool((steps < furthest).mean() > 0.5)


def _is_in_order_of_time(log: Log, steps: pd.Series) -> bool:
    """A table may have been sorted in any way. It only shows a rollback by giving a step again."""
    falls = (steps.diff() < 0).sum()
    return bool(
        falls <= np.clip(len(steps) / 5, 1, _MOST_ROLLBACKS) and (log.chronological or steps.duplicated().any())
    )


def _roll_back_with_longest(log: Log, first_step: float) -> None:
    """A rare curve may not be logged again after a rollback, so the longest curve says what was abandoned."""
    steps = log.longest.step
    if not _is_in_order_of_time(log, steps):
        return
    for line, step in steps[steps.diff() < 0].items():
        before = steps.loc[:line].iloc[:-1]
        last_kept = before.index[before < step].to_numpy().max(initial=before.index[0])
        log.notes.append(
            f"{log.source}:{line}: the run goes back from {log.counter} {before.iloc[-1]:,.10g} to {step:,.10g}. "
            "What it abandoned is left out."
        )
        if step <= first_step:
            raise InputError(
                f"{log.source}:{line}: steps repeat from the start, so this holds several runs. "
                'Give each its own file, or add a column "run" or "tag".'
            )
        for name, curve in log.curves.items():
            superseded = (curve.step > step) | ((curve.step == step) & curve.step.duplicated(keep="last"))
            abandoned = (curve.index > last_kept) & (curve.index < line) & superseded
            log.curves[name] = curve[~abandoned]
    log.curves = {name: curve for name, curve in log.curves.items() if len(curve)}


def _one_value_a_step(log: Log, name: str, first_step: float) -> pd.DataFrame:
    curve = log.curves[name]
    if curve.step.is_monotonic_increasing and curve.step.is_unique:
        return curve
    curve = curve[curve.ne(curve.shift())[["step", "value"]].any(axis=1)]  # as when each process logs the same
    in_order = _is_in_order_of_time(log, curve.step)
    again = curve.step.duplicated()
    restarts = (again & (curve.step.diff() < 0) & (curve.step == first_step)).any()
    repeats = (curve.step.diff() == 0).sum() > max(1, len(curve) / 3)
    if restarts or repeats or (again.any() and not in_order):
        raise OddCurve(
            f'{log.source}:{again.idxmax()}: steps repeat in "{name}". Add a column "run" or "tag" to tell them apart.'
        )
    if not in_order:
        return curve.sort_values("step")
    earliest_later = curve.step[::-1].cummin()[::-1].shift(-1, fill_value=np.inf)
    kept = curve[curve.step < earliest_later]
    if len(kept) < len(curve):
        log.account.append(f'Values of "{name}" that a later line supersedes: {len(curve) - len(kept):,}.')
    return kept


def count_epochs_from_one(log: Log) -> None:
    """Keras and Lightning call the first epoch 0, though its values come after one epoch of training."""
    starts = [curve.step.iloc[0] for curve in log.curves.values()]
    is_whole = (log.longest.step % 1 == 0).all()
    if log.counter.lower() == "epoch" and is_whole and min(starts) == 0 and 1 not in starts:
        log.curves = {name: curve.assign(step=curve.step + 1) for name, curve in log.curves.items()}
        log.account.append("It counts epochs from 0. Here they count from 1, as the number of epochs trained.")


def drop_what_is_not_finite(log: Log) -> None:
    """With a note on each curve that ends that way, or that ends long before the log does."""
    last_step = log.last_step
    diverged: dict[float, list[str]] = {}
    stopped: dict[float, list[str]] = {}
    for name, curve in list(log.curves.items()):
        finite = np.flatnonzero(np.isfinite(curve.value))
        if not finite.size:
            log.account.append(f'Left out "{name}", which has no finite value.')
            del log.curves[name]
            continue
        kept = log.curves[name] = curve.iloc[finite] if len(finite) < len(curve) else curve
        tail = len(curve) - 1 - finite[-1]
        usual_gap = np.median(np.diff(finite, prepend=-1)) - 1  # a sparse column may be filled with NaN
        if tail > usual_gap:
            diverged.setdefault(curve.step.iloc[finite[-1] + 1], []).append(name)
        elif len(kept) > 2 and last_step - kept.step.iloc[-1] > 3 * kept.step.diff().max():
            stopped.setdefault(kept.step.iloc[-1], []).append(name)
    for step, names in diverged.items():
        log.notes.append(
            f"{log.source}: the run diverged. From {log.counter} {step:,.10g} on, {listed(names)} is NaN or infinite."
        )
    for step, names in stopped.items():
        log.notes.append(
            f"{log.source}: {listed(names)} has no value after {log.counter} {step:,.10g}, though the log goes on to "
            f"{last_step:,.10g}. Some tools write nothing for NaN, so the run may have diverged."
        )
