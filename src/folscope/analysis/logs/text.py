"""A text log as curves, with an account of the lines that were not used. docs/curves.md gives the rules."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from folscope.analysis.logs.formats import logs_in
from folscope.analysis.logs.log import COUNTERS, Log, OddCurve, is_clock, listed, refuse_too_many_keys
from folscope.analysis.logs.text_lines import BAR, FIRST_NUMBER, Field, pattern_advice, scan, without_control_codes
from folscope.errors import InputError
from folscope.store import reading

_EXAMPLE_LENGTH = 120
_LARGEST_COUNT = 1e9  # of a counter with no name. Beyond it lie Unix times
_ADVICE = r"Say how to read it, as in --pattern 'step (?P<step>\d+) loss (?P<loss>\S+)'."


@dataclass(frozen=True)
class Counters:
    """The counter that measures training, and the count of the lines that lack it."""

    name: str  # of the one that curves are read against
    by_name: dict[str, pd.Series]  # each counter's values, by line
    steps: pd.Series  # the count of each line that gives it, directly or through another counter
    headings: pd.Index  # the lines that only serve to place others, like "Epoch 3/10"

    @classmethod
    def among(
        cls, counters: dict[Field, pd.Series], measures: dict[Field, pd.Series], wanted: str | None
    ) -> "Counters | None":
        measured = np.unique(np.concatenate([[0], *(values.index for values in measures.values())]))
        parts: dict[str, list[pd.Series]] = {}
        for key, counts in counters.items():
            counts = counts[np.isfinite(counts) & (counts >= 0)]
            if not _is_heading(counts):
                counts = counts[np.isin(counts.index, measured)] if len(counts) > 1 else counts[:0]
            if len(counts):
                parts.setdefault(key.name, []).append(counts)
        by_name = {name: pd.concat(series).sort_index() for name, series in parts.items()}

        names = [wanted.lower().replace(" ", "_")] if wanted else [*COUNTERS[:-1], "batch", "epoch", FIRST_NUMBER]
        usable = [name for name in names if name in by_name and _counts_training(name, by_name)]
        beside_values = [name for name in usable if any(name in key.counters for key in measures)]
        if not usable or not measures:
            return None
        name = (beside_values or usable)[0]
        steps = by_name[name]
        for other in by_name:
            if other not in (name, BAR, FIRST_NUMBER, "epoch") and name != "epoch":
                steps = pd.concat([steps, _converted(by_name[other], steps)]).sort_index()
        if "epoch" in beside_values and name != "epoch" and by_name["epoch"].nunique() > steps.nunique():
            name, steps = "epoch", by_name["epoch"]  # as when only checkpoints name the step
        first_mentions = steps.index[steps.diff() != 0]
        is_needed = any(not set(key.counters) - {BAR} for key in measures)
        return cls(name, by_name, steps, first_mentions.difference(pd.Index(measured)) if is_needed else pd.Index([]))

    def is_within_epoch(self, key: Field) -> bool:
        """Say whether a field's lines report progress through an epoch."""
        finer = set(key.counters) - {"epoch", FIRST_NUMBER}
        return bool(finer) if self.name == "epoch" else BAR in finer and self.name not in finer

    def place(self, key: Field, values: pd.Series) -> pd.DataFrame:
        """Return the values with their `step`, and what the reader must know to pool and to explain them."""
        ends_bar = False
        if self.is_within_epoch(key) and BAR in key.counters and BAR in self.by_name:
            finished = np.isclose(self.by_name[BAR].reindex(values.index), 1, rtol=1e-9)
            ends_bar = bool(finished.any())
            values = values[finished] if ends_bar else values
        steps = self.steps.reindex(values.index)
        placing = "Taken from the end of each progress bar" if ends_bar else ""
        if steps.isna().all():
            comes_first = self._comes_before_its_count(values.index)
            steps = self.steps.reindex(values.index, method="bfill" if comes_first else "ffill")
            placing = placing or f"Placed at the {self.name} that is named {'next' if comes_first else 'last before'}"
        finer = set(key.counters) - {self.name, "epoch", FIRST_NUMBER}
        curve = pd.DataFrame({"step": steps, "value": values, "ends_bar": ends_bar})
        curve["has_finer_counter"] = any(self._advances(name, values.index) for name in finer)
        curve["rollbacks"] = (self.steps.diff() < 0).cumsum().reindex(values.index, method="ffill").fillna(0)
        curve["placing"] = pd.Series(placing, curve.index, dtype="category")
        return curve.dropna(subset="step")

    def _advances(self, name: str, lines: pd.Index) -> bool:
        return name in self.by_name and (self.by_name[name].reindex(lines).diff() == 0).mean() < 0.1

    def _comes_before_its_count(self, lines: pd.Index) -> bool:
        """Say whether these lines precede their step's own line. That can only be told if every step is named."""
        is_ahead = lines[0] < self.steps.index[0] and lines[-1] < self.steps.index[-1]
        return bool(is_ahead and self.steps.drop_duplicates().diff().median() == 1)


def _is_heading(counts: pd.Series) -> bool:
    """Say whether a count goes on rising, unlike that of "Evaluating iter 3/10" or of Slurm's lone "STEP 42.0"."""
    changes = counts.diff()
    return bool((changes > 0).any() and counts.nunique() > (changes != 0).sum() / 2)


def _counts_training(name: str, by_name: dict[str, pd.Series]) -> bool:
    """Say whether a counter measures training, which one that starts again with each epoch does not."""
    counts = by_name[name]
    if counts.nunique() < 2:
        return False
    if name == FIRST_NUMBER:
        return bool((counts % 1 == 0).all() and counts.max() < _LARGEST_COUNT and _falls(counts) <= len(counts) / 20)
    if name == "epoch" or "epoch" not in by_name:
        return True
    new_epoch = by_name["epoch"].reindex(counts.index, method="ffill").diff() > 0
    return not (new_epoch.any() and (counts.diff()[new_epoch] < 0).mean() > 0.5)


def _falls(counts: pd.Series) -> int:
    return int((counts.diff() < 0).sum())


def _converted(other: pd.Series, steps: pd.Series) -> pd.Series:
    """Return the steps of the lines that only have another counter, where the log shows how the two relate."""
    alone = other.drop(steps.index, errors="ignore")
    pairs = pd.DataFrame({"other": other, "step": steps}).dropna().drop_duplicates().sort_values("other")
    if pairs.empty:  # nanoGPT says both "iter" and "step". Two names for one counter rise together.
        is_same = _falls(pd.concat([steps, alone]).sort_index()) <= _falls(steps) + _falls(alone)
        return alone if is_same else alone[:0]
    if not pairs.other.is_unique:
        return alone[:0]
    return pd.Series(np.interp(alone, pairs.other, pairs.step, np.nan, np.nan), alone.index).dropna()


def read_text(path: Path, step_column: str | None) -> Log:
    columns, wordings = scan(path, step_column)
    recurring = {key: column for key, column in columns.items() if len(column.lines) > 1}
    refuse_too_many_keys(len(recurring), path)
    series = {key: column.series() for key, column in columns.items() if key.is_counter or key in recurring}
    clocks = {key for key in recurring if not key.is_counter and (key.is_time or is_clock(key.name, series[key]))}
    labels = {key for key, column in recurring.items() if key.is_in_prefix and not column.has_decimals}
    ratios = {key for key in recurring if key.is_ratio}
    left_out = {"timings or totals": clocks, "the logger's labels": labels, "pairs of numbers, like 45/50": ratios}
    # Away from a counter, a whole number or a constant is more often an index or a setting than a measurement.
    measures = {
        key: series[key]
        for key, column in recurring.items()
        if not (key.is_counter or any(key in keys for keys in left_out.values()))
        if key.counters or (column.has_decimals and series[key].nunique() > 1)
    }
    counters = Counters.among({key: series[key] for key in series if key.is_counter}, measures, step_column)
    if counters is None:
        cause = f'no counter with named values, as in "{step_column or "step"} 10 loss 2.5"'
        raise InputError(f"{path}: {cause}. {_unused_lines(path, wordings, [], advise=True)}")

    log = Log(str(path), counters.name, {}, chronological=True)
    for key in [key for key in measures if columns[key].unclear_commas == len(columns[key].lines)]:
        where = f"{path}:{measures.pop(key).index[0]}"
        log.faults.append(OddCurve(f'{where}: is the comma in "{key.name}" a decimal mark? Log it without commas.'))
    used = _add_curves(log, measures, counters)
    if not log.curves and not log.faults:
        raise InputError(f"{path}: no curve. {_unused_lines(path, wordings, [], advise=True)}")
    for kind, keys in left_out.items():
        if keys:
            log.account.append(f"Left out as {kind}: {listed(sorted({key.name for key in keys}))}.")
    log.account.append(_unused_lines(path, wordings, [*used, counters.headings]))
    return log


def _add_curves(log: Log, measures: dict[Field, pd.Series], counters: Counters) -> list[pd.Index]:
    """Add the measures to the log as curves, and return the lines that they come from."""
    summarised = {key.name for key in measures if not counters.is_within_epoch(key)}
    placed: dict[str, dict[tuple[str, ...], list[pd.DataFrame]]] = {}
    for key, values in measures.items():
        if counters.is_within_epoch(key) and key.name in summarised:
            continue
        curve = counters.place(key, values)
        if curve.step.nunique() > 1:
            placed.setdefault(key.name, {}).setdefault(key.context, []).append(curve)

    used = []
    treatments: dict[str, list[str]] = {}
    for name, by_context in placed.items():
        for full_name, parts in _told_apart(name, by_context).items():
            lines = pd.concat(parts).sort_index()
            try:
                log.curves[full_name], treatment = _one_value_a_count(log, full_name, lines)
            except OddCurve as fault:
                log.faults.append(fault)
                continue
            used.append(lines.index)
            for words in filter(None, [*lines.placing.unique(), treatment]):
                treatments.setdefault(words, []).append(full_name)
    log.account += [f"{words}: {listed(names)}." for words, names in treatments.items()]
    return used


def _told_apart(name: str, by_context: dict[tuple[str, ...], list[pd.DataFrame]]) -> dict[str, list[pd.DataFrame]]:
    """Make namesakes on lines of different wording into different curves, named with the words that differ."""
    common = set.intersection(*map(set, by_context))
    curves: dict[str, list[pd.DataFrame]] = {}
    for context, parts in by_context.items():
        own_words = dict.fromkeys(word for word in context if word not in common)
        curves.setdefault(" ".join([*own_words, name]), []).extend(parts)
    return curves


def _one_value_a_count(log: Log, name: str, lines: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Pool successive values at one count, but only if the log shows why there are several."""
    curve = lines[["step", "value"]]
    repeats = (curve.step.diff() == 0) & (lines.rollbacks.diff() == 0)
    is_last = ~repeats.shift(-1, fill_value=False)
    differs = repeats & (curve.value.diff().fillna(0) != 0)
    if not differs.any() or lines.ends_bar.all():
        return curve[is_last], ""
    if lines.has_finer_counter[differs].all() or (curve.step % 1 > 0).any():
        return _averaged(curve), f"Averaged within each {log.counter}"
    if differs.sum() <= min(2, len(curve) / 5):  # a run that is resumed at once logs one step again
        return curve, ""
    raise OddCurve(
        f'{log.source}:{differs.idxmax()}: "{name}" has several values at one {log.counter}, '
        f"and nothing tells them apart. {_ADVICE}"
    )


def _averaged(curve: pd.DataFrame) -> pd.DataFrame:
    stretch = (curve.step.diff() != 0).cumsum()
    values = curve.value.where(curve.value.notna(), np.inf).groupby(stretch).transform("mean")
    return curve.assign(value=values)[~stretch.duplicated(keep="last")]


def _unused_lines(path: Path, wordings: pd.Series, used: list[pd.Index], advise: bool = False) -> str:
    """Count the lines that were not used, and quote one of the commonest wording, perhaps with a pattern for it."""
    unused = wordings[~wordings.index.isin(np.concatenate([[], *used]))]
    counts = f"Lines with numbers that were not used: {len(unused):,} of {len(wordings):,}"
    if unused.empty:
        return f"{counts}."
    number = (unused == unused.mode()[0]).idxmax()
    _, line = next(islice(reading.lines(path, mend=True), number - 1, None))
    example = " ".join(without_control_codes(line).split())[:_EXAMPLE_LENGTH]
    account = f'{counts}, such as line {number}: "{example}".'
    return f"{account} {pattern_advice(example)}" if advise else account


def read_by_pattern(path: Path, pattern: str, step_column: str | None) -> list[Log]:
    """Read each named group as a column of a table. A match without the counter takes the last one."""
    regex, counter = _compiled(pattern, step_column)
    rows, with_digits = {}, {}
    for number, line in reading.lines(path, mend=True):
        line = without_control_codes(line)
        groups = {name: text for match in regex.finditer(line) for name, text in match.groupdict().items() if text}
        if groups:
            rows[number] = [groups.get(name) for name in regex.groupindex]
        if re.search(r"\d", line):
            with_digits[number] = 0 if groups else hash(re.sub(r"[\d\s]+", "", line))
    wordings = pd.Series(with_digits, dtype="int64")
    if not rows:
        raise InputError(f"{path}: no line matches the pattern. {_unused_lines(path, wordings, [])}")
    table = pd.DataFrame(list(rows.values()), list(rows), list(regex.groupindex), dtype=object)
    table[counter] = table[counter].ffill()
    unused = _unused_lines(path, wordings, [table.index[table[counter].notna()]])
    logs = logs_in(path, table, counter, keep_clocks=True)
    for log in logs:
        log.chronological = True
        if repeating := [name for name, curve in log.curves.items() if (curve.step.diff() == 0).any()]:
            log.curves |= {name: _averaged(log.curves[name]) for name in repeating}
            log.account.append(f"Averaged within each {counter}: {listed(repeating)}.")
        log.account.append(unused)
    return logs


def _compiled(pattern: str, step_column: str | None) -> tuple[re.Pattern[str], str]:
    """Compile a pattern, and return it with the name of the group that counts steps."""
    try:
        regex = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"--pattern is not a regular expression: {error}.") from None
    wanted = (step_column.lower(),) if step_column else COUNTERS
    counter = next((group for name in wanted for group in regex.groupindex if group.lower() == name), None)
    if counter is None or len(regex.groupindex) < 2:
        raise InputError(f'--pattern needs a group named "{wanted[0]}", and one for each curve. {_ADVICE}')
    return regex, counter
