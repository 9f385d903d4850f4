"""The sections that probes declare, as chapters with their tables and figures."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.shares import LEVELS, CountedShare, by_tag, percent, summary, trained_range
from folscope.analysis.standings import mismatch_in_words
from folscope.report.chapters import Additions, Cell, Chapter, Milestone, Table
from folscope.report.comparisons import INTERVALS, shares_panel, training_range
from folscope.report.declared_figures import LEAST_SHARE, declared_figure, heat_of
from folscope.report.figure import Figure, Heat, Lines, named_line
from folscope.report.timeline import half_interval, passing_half
from folscope.store.declarations import SectionSpec

_TASK = "task"  # the tag by which a table of shares is parted
_WIDEST_GAP = 1.5  # a factor in step, between two measurements that a date may be interpolated in
_MOST_LINES = 10
_MOST_UNFOLDED = 2  # tables of one section
_CAPTION = "Each accuracy is followed by its count and its 90% CI, and a step by its 90% CI or its range over seeds."
_Summaries = dict[str, dict[int | str, dict[str, Any]]]  # by the curve's label, and then by the tag's value


def declared_section(arm: Arm, spec: SectionSpec, additions: Additions) -> Chapter:
    figures = [declared_figure(arm, figure) for figure in spec.figures]
    has_own_figure = any(panel for figure in figures for panel in figure.panels)
    shares = _shares(arm, spec.shares, additions.wording)
    tables = [_shares_table(arm, shares)] if shares else []
    tags = _tag_summaries(arm, spec.by_tag)
    if tags:
        name = next(iter(spec.by_tag.values()))
        measure = _slug(name if name == "ladder/accuracy" else name.rpartition("/")[2])  # apart from test/accuracy
        panels = [_against_value(arm, name, tag, summaries) for tag, summaries in tags.items()]
        caption = "At the latest measurement."
        title = f"Accuracy on {next(iter(spec.by_tag))}, against each numeric tag"
        numeric = [Figure(f"{measure}-by-value", title, caption, panels, "accuracy", columns=3, bands=INTERVALS)]
        for tag, summaries in tags.items():
            name = f"{measure}-by-{_slug(tag)}"
            table = _tag_table(arm, name, tag, summaries, additions.titles)
            is_one_of_many = len(tags) > _MOST_UNFOLDED
            tables.append(table._replace(folded=is_one_of_many or len(table.rows) > _MOST_LINES))
            if not is_one_of_many or len(table.rows) > _MOST_LINES:  # or else its link to the explorer will do
                is_numeric = isinstance(_values(summaries)[0], int)
                (numeric if is_numeric else figures).append(_tag_curves(arm, name, tag, summaries, additions.titles))
        figures += numeric
    unfolded = 2 if tags and (has_own_figure or len(tags) <= _MOST_UNFOLDED) else 1
    milestones = list(_milestones(arm, spec, shares))
    answer = list(_answer(arm, spec, shares)) if spec.leads and shares else []
    if any(figure.name == "attempts" for figure in spec.figures):
        answer = list(_of_attempts(arm))
    parts = answer, spec.text, tables, figures, spec.details, unfolded, spec.leads or bool(answer)
    return Chapter(_slug(spec.title), spec.title, *parts, milestones=milestones)


def _answer(arm: Arm, spec: SectionSpec, shares: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    (label, first), *others = shares.items()
    yield f"At step {first['step']:,}, accuracy on {label} is {_share(first)}."
    levels = [f"{percent(row['share'])} on {label.replace(': ', ' of ')}" for label, row in others]
    if first["baseline"]:
        levels.append(f"{percent(first['baseline_share'])} for the baseline {first['baseline']}")
    if levels:
        yield f"It is {'; '.join(levels)}."
    if len(spec.shares) > 1:
        yield from mismatch_in_words(arm, *list(spec.shares.values())[:2])


def _of_attempts(arm: Arm) -> Iterator[str]:
    """Compare the first round of attempts with the last, as means over the seeds."""
    for name, form in {"reward": ".2f", "length": ",.1f"}.items():
        if curves := arm.curves(f"attempts/{name}"):
            first, last = (sum(curve.values.iloc[end] for curve in curves) / len(curves) for end in (0, -1))
            measure = "the mean reward of its attempts" if name == "reward" else "their length in tokens"
            yield f"From the first round to the last, {measure} goes from {first:{form}} to {last:{form}}."


def _milestones(arm: Arm, spec: SectionSpec, shares: Mapping[str, dict[str, Any]]) -> Iterator[Milestone]:
    """Yield when each share passes 50%. Only the first, in a section that leads, is also given by task."""
    names = list(spec.shares.values())
    panels = [(figure.name, panel) for figure in spec.figures for panel in figure.panels]
    for label, row in shares.items():
        name = row["curve"]
        if name in names or (spec.leads and name.startswith(f"{names[0]}/")):
            figure = next((figure for figure, panel in panels if name in panel.curves.values()), None)
            if milestone := passing_half(arm, label, row, figure):
                yield milestone


def _slug(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text).strip("-").lower()


def _shares(arm: Arm, curves: Mapping[str, str], wording: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Summarise each curve, whole and by task, under its label."""
    rows = {}
    for label, name in curves.items():
        label = wording.get(label, label)
        tasks = by_tag(arm.first, name).get(_TASK, {})
        for its_label, curve in {label: name, **{f"{label}: {task}": part for task, part in tasks.items()}}.items():
            if row := summary(arm, curve):
                rows[its_label] = row
    return rows


def _shares_table(arm: Arm, rows: Mapping[str, dict[str, Any]]) -> Table:
    first = next(iter(rows.values()))
    header = ["Measured on", f"At step {first['step']:,}", *_further_columns(first)]
    cells: list[list[Cell]] = [[label, _share(row), *_further_cells(arm, row, first)] for label, row in rows.items()]
    frame = pd.DataFrame([{"label": label} | row for label, row in rows.items()])
    curves = [row["curve"] for row in rows.values()]
    return Table(_slug(first["curve"].rpartition("/")[2]), "", _CAPTION, header, cells, frame, curves=curves)


def _share(row: Mapping[str, Any]) -> CountedShare:
    return CountedShare(*(row[field] for field in CountedShare._fields))


def _further_columns(first: Mapping[str, Any]) -> list[str]:
    baseline = [f"Baseline: {first['baseline']}"] if first["baseline"] else []
    return [*baseline, *(f"Passes {level}%" for level in LEVELS)]


def _further_cells(arm: Arm, row: Mapping[str, Any], first: Mapping[str, Any]) -> Iterator[str]:
    if first["baseline"]:
        yield f"{row['baseline_share']:.0%}" if row["baseline"] else "–"
    for level in LEVELS:
        step, seeds = row[f"passes_{level}"], len(arm.all_runs)
        before, after = row[f"before_{level}"], row[f"after_{level}"]
        when = f"step {before:,} to {after:,}" if after > _WIDEST_GAP * before else f"step {step:,.0f}"
        if level == 50 and math.isfinite(step):
            low, high = half_interval(arm, row)
            when = f"step {step:,.0f} ({low:,.0f} {f'to {high:,.0f}' if math.isfinite(high) else 'or later'})"
        if seeds == 1:
            yield when if math.isfinite(step) else f"not by step {row['step']:,}"
        else:
            median = f"median {when}, " if math.isfinite(step) else ""
            yield f"{median}in {row[f'seeds_past_{level}']} of {seeds} seeds"


def _tag_summaries(arm: Arm, curves: Mapping[str, str]) -> dict[str, _Summaries]:
    """Summarise the curves by each tag that has several values."""
    tags: dict[str, _Summaries] = {}
    for label, name in curves.items():
        for tag, parts in by_tag(arm.first, name).items():
            summaries = {value: row for value, part in parts.items() if (row := summary(arm, part))}
            if summaries:
                tags.setdefault(tag, {})[label] = summaries
    return {tag: summaries for tag, summaries in tags.items() if len(_values(summaries)) > 1 and tag != _TASK}


def _values(summaries: _Summaries) -> list[int | str]:
    """List a tag's values: numbers in their order, and texts in the order in which the first curve's were learned."""
    values = list(dict.fromkeys(value for of_curve in summaries.values() for value in of_curve))
    if all(isinstance(value, int) for value in values):
        return sorted(values)
    first = next(iter(summaries.values()))
    return sorted(values, key=lambda value: first[value][f"passes_{LEVELS[0]}"] if value in first else math.inf)


def _tag_name(tag: str) -> str:
    task, _, name = tag.rpartition("/")
    return f"{name}, in {task}" if task else name


def _tag_table(arm: Arm, name: str, tag: str, summaries: _Summaries, titles: Mapping[str, str]) -> Table:
    (label, main), *others = summaries.items()
    first = next(iter(main.values()))
    further = _further_columns(first)
    rows: list[list[Cell]] = []
    for value in _values(summaries):
        row = main.get(value)
        cells: list[Cell] = [_share(row), *_further_cells(arm, row, first)] if row else ["–"] * (1 + len(further))
        cells += [_share(other[value]) if value in other else "–" for _, other in others]
        rows.append([titles.get(str(value), str(value)), *cells])
    header = [_tag_name(tag), label.capitalize(), *further, *(other.capitalize() for other, _ in others)]
    frame = pd.DataFrame([{"value": value} | row for of_curve in summaries.values() for value, row in of_curve.items()])
    curves = [main[value]["curve"] if value in main else "" for value in _values(summaries)]
    return Table(name, f"Accuracy by {_tag_name(tag)}", _CAPTION, header, rows, frame, curves=curves)


def _tag_curves(arm: Arm, name: str, tag: str, summaries: _Summaries, titles: Mapping[str, str]) -> Figure:
    label, main = next(iter(summaries.items()))
    values = [value for value in _values(summaries) if value in main]
    lines = {titles.get(str(value), str(value)): named_line(arm, main[value]["curve"]) for value in values}
    panel: Lines | Heat = Lines(label, lines, ordered=isinstance(values[0], int), least_span=LEAST_SHARE)
    if len(lines) > _MOST_LINES:
        panel = heat_of(label, lines, _tag_name(tag), (0, 1))
    return Figure(name, f"Learning curves by {_tag_name(tag)}", f"Accuracy on {label}.", [panel], "accuracy")


def _against_value(arm: Arm, name: str, tag: str, summaries: _Summaries) -> Lines:
    if not all(isinstance(value, int) for value in _values(summaries)):
        return Lines(tag, {})
    shares = {label: {value: _share(row) for value, row in rows.items()} for label, rows in summaries.items()}
    trained = trained_range(arm.first, name, tag)
    is_within = trained and all(trained[0] <= int(value) <= trained[1] for value in _values(summaries))
    shading = None if is_within else training_range(trained)
    panel = shares_panel(_tag_name(tag), shares, tag.rpartition("/")[2], shading=shading, is_linear=True)
    first = pd.DataFrame.from_dict(next(iter(summaries.values())), orient="index")
    if first.baseline_share.notna().all():
        without_band = dict.fromkeys(["value", "low", "high"], first.baseline_share)
        panel.lines[f"baseline: {first.baseline.iloc[0]}"] = pd.DataFrame(without_band)
    return panel
