"""One run's curves from another tool, reduced to one finite value a step and nothing that a rollback abandoned."""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from folscope.errors import InputError

MOST_KEYS = 5000
_MOST_ROLLBACKS = 200
# The first that a log has is used. W&B's _step only counts the calls to its logger, and "s" is llm.c's.
COUNTERS = (
    *("step", "global_step", "trainer/global_step", "train/global_step", "steps"),
    *("update", "iter", "iteration", "_step", "s"),
    "epoch",
)
_CLOCK = re.compile(
    r"\b(times?|timings?|walltime|runtime|timestamp|date|datetime|elapsed|duration|eta|dt|clock|ms|secs?|seconds?"
    r"|minutes|hours|throughput|speed|tps|wps|mfu|t?flops?|flos|per s)\b"
)
_TALLY = re.compile(r"\b(tokens|samples|examples)\b")
_MEASURE = re.compile(r"\b(loss|acc|accuracy|error|score|reward|ssim|mse|mae)\b")


class OddCurve(InputError):
    """One curve cannot be read. The others still can."""


@dataclass
class Log:
    """One run's curves. Each has the columns `step`, `value` and perhaps `stderr`, and is indexed by its lines."""

    source: str
    counter: str
    curves: dict[str, pd.DataFrame]
    chronological: bool = False  # if not, the rows may have been sorted in any way
    other_counters: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    account: list[str] = field(default_factory=list)  # how it was read
    faults: list[OddCurve] = field(default_factory=list)  # of the curves that are left out
    notes: list[str] = field(default_factory=list)  # what happened to the run

    @property
    def first_step(self) -> float:
        return min(curve.step.min() for curve in self.curves.values())

    @property
    def last_step(self) -> float:
        return max(curve.step.max() for curve in self.curves.values())

    @property
    def longest(self) -> pd.DataFrame:
        return max(self.curves.values(), key=len)


def refuse_too_many_keys(count: int, where: object) -> None:
    if count > MOST_KEYS:
        raise InputError(f"{where}: the log has over {MOST_KEYS:,} different keys.")


def is_clock(name: str, values: pd.Series) -> bool:
    """Say whether a curve is a time, a speed or a running total, which describe the machine and not the model."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    words = re.sub(r"[\W_]+", " ", re.sub(r"/s\b", " per s", spaced))
    if _MEASURE.search(words) and not words.startswith("timing"):
        return False
    if _TALLY.search(words) and values.is_monotonic_increasing and values.nunique() > 2:
        return True
    return bool(_CLOCK.search(words))


def listed(names: Collection[str], most: int = 20) -> str:
    shown = ", ".join(f'"{name}"' for name in list(names)[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def settle(log: Log, is_counter_chosen: bool) -> None:
    """Leave one value a step in each curve, and move the curves that cannot be settled to the log's faults."""
    if not is_counter_chosen:
        _refuse_fractional_steps(log)
    for name in [name for name in log.curves if name.endswith("_step") and _has_own_counter(log, name)]:
        where = f"{log.source}:{log.curves.pop(name).index[0]}"
        log.faults.append(OddCurve(f'{where}: "{name}" is logged against a counter of its own, not the training step.'))
    for name, doubt in list(_in_other_units(log)):
        if is_counter_chosen:
            log.notes.append(f"{doubt} It is read as written.")
            continue
        del log.curves[name]
        flags = [f"--step-column {other} places it by those rows" for other in log.other_counters[:1]]
        flags.append(f"--step-column {log.counter} reads it as written")
        log.faults.append(OddCurve(f"{doubt} {', and '.join(flags)}."))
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


def _refuse_fractional_steps(log: Log) -> None:
    """Stop if the steps have fractions while another column counts in whole numbers, since either may be meant."""
    if log.counter.lower() == "epoch" or not log.curves or (log.longest.step.round(6) % 1 == 0).all():
        return
    whole = {name: curve.value for name, curve in log.curves.items() if (curve.value % 1 == 0).all()}
    if rivals := [name for name, values in whole.items() if (values.diff() > 0).mean() > 0.5]:
        raise InputError(
            f'{log.source}: "{log.counter}" has fractions, and these count in whole numbers: {listed(rivals)}. '
            f"Choose the counter with --step-column {shlex.quote(rivals[0])} or --step-column {log.counter}."
        )


def _in_other_units(log: Log) -> Iterator[tuple[str, str]]:
    """Yield each curve whose steps are mostly under half, or over twice, those of the rows around, and say so."""
    if not log.curves or (log.longest.step.diff() > 0).mean() < 0.8:
        return
    main = log.longest.step.sort_index()
    for name, curve in log.curves.items():
        before, after = (main.reindex(curve.index, method=side) for side in ("ffill", "bfill"))
        is_apart = (after >= before) & ((curve.step < before / 2) | (curve.step > after * 2))
        if is_apart.mean() > 0.5 and before[is_apart].nunique() > 2 and curve.step.nunique() > 2:
            line = curve.index[is_apart][-1]
            steps = f"{log.counter} {curve.step[line]:,.10g} among rows at {before[line]:,.10g}"
            yield name, f'{log.source}:{line}: "{name}" is at {steps}, so its rows count in another unit.'


def _has_own_counter(log: Log, name: str) -> bool:
    """Say whether a curve lags behind the rows before it, as Lightning's metrics of validation batches do."""
    steps = log.curves[name].step
    others = [curve.step.drop(steps.index, errors="ignore") for other, curve in log.curves.items() if other != name]
    if not others:
        return False
    furthest = pd.concat(others).groupby(level=0).max().cummax().reindex(steps.index, method="ffill")
    return bool((steps < furthest).mean() > 0.5)


def _is_in_order_of_time(log: Log, steps: pd.Series) -> bool:
    """Say whether rows are in the order of their logging. A table only shows a rollback by giving a step again."""
    seldom_falls = (steps.diff() < 0).sum() <= np.clip(len(steps) / 5, 1, _MOST_ROLLBACKS)
    return bool(seldom_falls and (log.chronological or steps.duplicated().any()))


def _roll_back_with_longest(log: Log, first_step: float) -> None:
    """Drop what the longest curve shows was abandoned, since a rare curve may not be logged again."""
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
    """Shift epochs that start at 0, as in Keras and Lightning, whose first values follow one epoch of training."""
    starts = [curve.step.iloc[0] for curve in log.curves.values()]
    is_whole = (log.longest.step % 1 == 0).all()
    if log.counter.lower() == "epoch" and is_whole and min(starts) == 0 and 1 not in starts:
        log.curves = {name: curve.assign(step=curve.step + 1) for name, curve in log.curves.items()}
        log.account.append("It counts epochs from 0. Here they count from 1, as the number of epochs trained.")


def drop_what_is_not_finite(log: Log) -> None:
    """Drop NaN and infinity, and note each curve that ends in them or ends long before the log does."""
    last_step = log.last_step
    endings: dict[str, list[str]] = {}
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
            start = f"{log.counter} {curve.step.iloc[finite[-1] + 1]:,.10g}"
            endings.setdefault(f"the run diverged. From {start} on, NAMES is NaN or infinite.", []).append(name)
        elif len(kept) > 2 and last_step - kept.step.iloc[-1] > 3 * kept.step.diff().max():
            end = f"{log.counter} {kept.step.iloc[-1]:,.10g}, though the log goes on to {last_step:,.10g}"
            doubt = "Some tools write nothing for NaN, so the run may have diverged"
            endings.setdefault(f"NAMES has no value after {end}. {doubt}.", []).append(name)
    log.notes += [f"{log.source}: {ending.replace('NAMES', listed(names))}" for ending, names in endings.items()]
