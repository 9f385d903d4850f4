"""A text log as curves, with an account of the lines that were not used.

A number's name is the words just before it. Colours, timestamps and padding are ignored.

- Lines of different wording that share a name are told apart by the words that differ. So torchtitan's
  "validate step: 10  loss: 3.2" gives "validate loss".
- Another counter is converted, if lines with both show how. `iter` and `step` are one if they rise together.
- A line with no counter takes the last step, or the next if such lines come before each step's own.
- Lines that share a step, as micro-batches do, are averaged if a finer counter or a rounded epoch shows why they
  share it. Otherwise that curve is not read.
- Progress within an epoch gives way to the epoch's summary, or else the finished progress bar, or else its mean.
- If the log names no counter, a bare number at the start of a line is the step, as in "250 val 3.2".
- A group of `--pattern` is never left out as a timing.
"""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from folscope import reading
from folscope.errors import InputError
from folscope.logs.columns import is_clock
from folscope.logs.log import COUNTERS, Log, OddCurve, listed, refuse_too_many_keys
from folscope.logs.long_table import logs_in
from folscope.logs.text_counters import Counters
from folscope.logs.text_lines import Field, scan, without_control_codes

_EXAMPLE_LENGTH = 120
_ADVICE = r"Say how to read it, as in --pattern 'step (?P<step>\d+) loss (?P<loss>\S+)'."


def read_text(path: Path, step_column: str | None) -> Log:
    columns, wordings = scan(path, step_column)
    recurring = {key: column for key, column in columns.items() if len(column.lines) > 1}
    refuse_too_many_keys(len(recurring), path)
    series = {key: column.series() for key, column in columns.items() if key.is_counter or key in recurring}
    clocks = {key for key in recurring if not key.is_counter and (key.is_time or is_clock(key.name, series[key]))}
    # Away from a counter, a whole number or a constant is more often an index or a setting than a measurement.
    measures = {
        key: series[key]
        for key, column in recurring.items()
        if not (key.is_counter or key.is_ratio or key in clocks)
        if key.counters or (column.has_decimals and series[key].nunique() > 1)
    }
    counters = Counters.among({key: series[key] for key in series if key.is_counter}, measures, step_column)
    if counters is None:
        unused = _unused_lines(path, wordings, [])
        raise InputError(
            f'{path}: no counter with named values, as in "{step_column or "step"} 10 loss 2.5". {unused} {_ADVICE}'
        )

    log = Log(str(path), counters.name, {}, chronological=True)
    for key in [key for key in measures if columns[key].unclear_commas == len(columns[key].lines)]:
        where = f"{path}:{measures.pop(key).index[0]}"
        log.faults.append(OddCurve(f'{where}: is the comma in "{key.name}" a decimal mark? Log it without commas.'))
    used = _add_curves(log, measures, counters)
    if not log.curves:
        raise (
            log.faults[0]
            if log.faults
            else InputError(f"{path}: no curve. {_unused_lines(path, wordings, [])} {_ADVICE}")
        )
    if clocks:
        log.account.append(f"Left out as timings or totals: {listed(sorted({key.name for key in clocks}))}.")
    if ratios := sorted({key.name for key in recurring if key.is_ratio}):
        log.account.append(f"Left out as pairs of numbers, like 45/50: {listed(ratios)}.")
    log.account.append(_unused_lines(path, wordings, [*used, counters.headings]))
    return log


def _add_curves(log: Log, measures: dict[Field, pd.Series], counters: Counters) -> list[pd.Index]:
    """Returns the lines that they come from."""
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
    """Namesakes on lines of different wording are different curves, named with the words that differ."""
    common = set.intersection(*map(set, by_context))
    curves: dict[str, list[pd.DataFrame]] = {}
    for context, parts in by_context.items():
        own_words = dict.fromkeys(word for word in context if word not in common)
        curves.setdefault(" ".join([*own_words, name]), []).extend(parts)
    return curves


def _one_value_a_count(log: Log, name: str, lines: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Successive values at one count are pooled only if the log shows why there are several."""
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


def _unused_lines(path: Path, wordings: pd.Series, used: Iterable[pd.Index]) -> str:
    """The example has the commonest wording among them."""
    is_used = np.zeros(len(wordings), bool)
    for lines in used:
        is_used |= wordings.index.isin(lines)
    unused = wordings[~is_used]
    counts = f"Lines with numbers that were not used: {len(unused):,} of {len(wordings):,}"
    if unused.empty:
        return f"{counts}."
    number = (unused == unused.mode()[0]).idxmax()
    _, line = next(islice(reading.lines(path, mend=True), number - 1, None))
    example = " ".join(without_control_codes(line).split())[:_EXAMPLE_LENGTH]
    return f'{counts}, such as line {number}: "{example}".'


def read_by_pattern(path: Path, pattern: str, step_column: str | None) -> list[Log]:
    """Each named group is a column of a table. A match without the counter takes that of the last match with one."""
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
    """With the name of the group that counts."""
    try:
        regex = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"--pattern is not a regular expression: {error}.") from None
    wanted = (step_column.lower(),) if step_column else COUNTERS
    counter = next((group for name in wanted for group in regex.groupindex if group.lower() == name), None)
    if counter is None or len(regex.groupindex) < 2:
        raise InputError(f'--pattern needs a group named "{wanted[0]}", and one for each curve. {_ADVICE}')
    return regex, counter
