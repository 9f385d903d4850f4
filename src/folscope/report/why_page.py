"""The page of `folscope why` and its figures, which are saved beside it with its tables."""

import math
import textwrap
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D

from folscope.analysis.curves import Curve
from folscope.analysis.explanations import Explanation
from folscope.report.chapters import RuleName, title_of
from folscope.report.drawing import COLOURS, log_step_axis
from folscope.report.figure import Sketch, label_with_unit
from folscope.report.rendering import embedded, render
from folscope.report.why_answers import NAME_TERMS, Answers, answers, interval, kind_name
from folscope.store.records import save_csv
from folscope.store.report_folder import ReportFolder
from folscope.store.why_folder import Question, Statement, WhyInfo

_END_OF_PROMPT = "<|answer|>"
_MOST_PARTS, _MOST_PANELS, _COLUMNS = 16, 12, 3
_LABEL_WIDTH = 30  # characters
_WITHOUT, _PLACEBO = COLOURS[1], "0.45"


def write_page(
    run_name: str, curve: Curve, info: WhyInfo, found: Explanation, rules: Mapping[str, RuleName]
) -> Answers:
    """Write the page of a finished `why` folder, with its tables and figures, and return its answers in words."""
    out, question = ReportFolder(found.page.parent), info.question
    frames = {name: getattr(found, name) for name in ("kinds", "rules", "parts", "groups", "trials")}
    for name, frame in frames.items():
        save_csv(frame, out.file(f"tables/{name}.csv"))
    sketches = [
        _transition_figure(curve, question),
        _parts_figure(found),
        _delays_figure(found),
        _traces_figure(curve, question, found),
    ]
    named = [question.curve.split("/")[-1], *(name for group in info.groups for name in group.name.split(","))]
    tasks = {task.partition(":")[0] for task in question.run.get("task", ())}
    in_words = answers(curve, info, found)
    render(
        "why.html.jinja",
        out,
        title=f"Why the {'rise' if question.sign > 0 else 'fall'} at step {question.step:,.0f}?",
        terms=NAME_TERMS,
        run_name=run_name,
        rules={code: rules[code] for code in named if code in rules},
        info=info,
        grouped_by=_grouped_by(found, tasks),
        prompt_length=_prompt_length,
        answers=in_words,
        tables={name: frame.to_dict("records") for name, frame in frames.items()},
        figures={sketch.name: embedded(sketch, out) for sketch in sketches},
        interval=interval,
        kind_name=kind_name,
        title_of=lambda code: title_of(code, rules),
    )
    return in_words


def _grouped_by(found: Explanation, tasks: set[str]) -> str:
    """Say what the rows of the table of rules are. An example that has no rule counts under its task."""
    are_tasks = [name in tasks for name in found.rules.get("rule", ())]
    return "task" if all(are_tasks) else "rule or task" if any(are_tasks) else "rule"


def _prompt_length(statement: Statement) -> int:
    """Count the pieces of a statement's prompt, which is not scored. A statement of the corpus has none."""
    return next((place for place, piece in enumerate(statement.pieces, 1) if piece[0].endswith(_END_OF_PROMPT)), 0)


def _transition_figure(curve: Curve, question: Question) -> Sketch:
    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        values = curve.values[curve.values.index > 0]
        axes.plot(values.index, values, ".-", color=COLOURS[0], lw=1.2, ms=4)
        axes.axvspan(question.before, question.after, color="0.9", lw=0, label="the transition")
        axes.axhline(question.level, color="0.25", ls=":", lw=0.9, label="threshold")
        axes.axvline(question.at, color=_WITHOUT, lw=1, label="branch point")
        log_step_axis(axes, min(question.at, values.index.min()), values.index.max())
        axes.set(xlabel="step", ylabel=textwrap.fill(label_with_unit(curve), _LABEL_WIDTH))
        axes.legend(frameon=False)

    frame = curve.values.rename("value").rename_axis("step").reset_index()
    return Sketch("transition", "The transition", "The run's own measurements.", (8, 2.6), draw, frame)


def _parts_figure(found: Explanation) -> Sketch:
    shown = found.parts.head(_MOST_PARTS)

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(1, 3, sharey=True)
        columns = {
            "lost_when_put_back": "share of the gain lost when put back",
            "lost_when_knocked_out": "share of the gain lost when knocked out",
            "weights_moved": "relative change in weights",
        }
        for axes, (column, label) in zip(panels, columns.items(), strict=True):
            axes.barh(shown.part, shown[column], color=COLOURS[0])
            if f"{column}_low" in shown:
                axes.hlines(range(len(shown)), shown[f"{column}_low"], shown[f"{column}_high"], color="black", lw=1)
            axes.axvline(0, color="0.25", lw=0.8)
            axes.set_xlabel(label)
        panels[0].invert_yaxis()

    caption = (
        "Head 1.2 is head 2 of layer 1, from 0. A share of 1 takes the curve back to where it was before. Knocking out "
        "also removes what a part did earlier, so it can cost more than the gain. Parts depend on each other, so the "
        "shares do not add up."
    )
    if shown.lost_when_put_back_low.notna().any():
        caption += " Black lines are 95% intervals over test examples."
    return Sketch("parts", "Heads and MLPs", caption, (9, 0.8 + 0.2 * len(shown)), draw, found.parts)


def _delays_figure(found: Explanation) -> Sketch:
    groups = found.groups

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        steps = found.trials.pivot_table("step", ["group", "order"], "placebo")
        differences = steps[False] - steps[True]
        shown = pd.concat([groups.low, groups.high, differences, pd.Series([0.0])])
        finite = shown[np.isfinite(shown)]
        room = 0.08 * (finite.max() - finite.min() or 1)
        left, right = finite.min() - room, finite.max() + room
        for place, row in enumerate(groups.to_dict("records")):
            colour = _PLACEBO if row["verdict"] == "unclear" else _WITHOUT
            axes.plot([max(left, row["low"]), min(right, row["high"])], [place, place], color=colour, lw=2)
            axes.plot(row["delay"], place, "o", color=colour)
            of_group = differences[row["group"]]
            axes.plot(of_group, np.full(len(of_group), place + 0.22), "|", color="0.25", ms=5)
            for end, marker, edge in [(row["low"], "<", left), (row["high"], ">", right)]:
                if math.isinf(end):
                    axes.plot(edge, place, marker, color=colour, clip_on=False)
        labels = [f"{_short(row.group)} ({row.share_of_tokens:.1%})" for row in groups.itertuples()]
        axes.set_yticks(range(len(groups)), labels)
        axes.axvline(0, color="0.25", ls=":", lw=0.9)
        axes.set(xlim=(left, right), ylim=(len(groups) - 0.5, -0.5), ylabel="left out")
        axes.set_xlabel("delay relative to the placebo (steps)")

    caption = (
        "Dots are means over data orders, and ticks single orders. Bars are paired 95% intervals, Bonferroni-corrected "
        "over the groups. An arrow marks an end that is censored. Each group's share of tokens is in brackets."
    )
    return Sketch("delays", "The delay without each group", caption, (8, 1.3 + 0.35 * len(groups)), draw, groups)


def _traces_figure(curve: Curve, question: Question, found: Explanation) -> Sketch:
    names = list(found.groups.group[:_MOST_PANELS])
    rows = math.ceil(len(names) / _COLUMNS)
    draw = partial(_draw_traces, curve, question, found.traces, names, rows)
    caption = "Each line is one branch. It ends once it has stayed beyond the dotted threshold, or at the step limit."
    return Sketch("trials", "Every branch", caption, (9 if len(names) > 1 else 6, 0.6 + 2 * rows), draw, found.traces)


def _draw_traces(
    curve: Curve, question: Question, points: pd.DataFrame, names: list[str], rows: int, canvas: Canvas
) -> None:
    panels = canvas.subplots(rows, min(_COLUMNS, len(names)), sharex=True, sharey=True, squeeze=False)
    for axes, name in zip(panels.flat, names, strict=False):
        for (placebo, _), trace in points[points.group == name].groupby(["placebo", "order"]):
            axes.plot(trace.step, trace.value, color=_PLACEBO if placebo else _WITHOUT, lw=0.9, alpha=0.8)
        axes.axhline(question.level, color="0.25", ls=":", lw=0.9)
        axes.set(title=_short(name), xlabel="step")
        axes.tick_params(labelbottom=True)
    for axes in panels.flat[len(names) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(textwrap.fill(label_with_unit(curve), _LABEL_WIDTH))
    key = [Line2D([], [], color=colour) for colour in (_WITHOUT, _PLACEBO)]
    canvas.legend(key, ["without the group", "placebo"], loc="outside lower center", ncols=2, frameon=False)


def _short(name: object) -> str:
    return textwrap.shorten(str(name).replace(",", ", "), 40, placeholder=" …")
