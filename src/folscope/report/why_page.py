"""The page of `folscope why` and its figures, which are saved beside it with its tables."""

import textwrap
from collections.abc import Mapping
from typing import Any

from folscope.analysis.curves import Curve
from folscope.analysis.explanations import Explanation
from folscope.report.chapters import RuleName, title_of
from folscope.report.figure import Figure, Intervals, Lines, Shading, label_with_unit, over_seeds
from folscope.report.rendering import embedded, render
from folscope.report.why_answers import NAME_TERMS, Answers, answers, interval, kind_name
from folscope.store.records import save_csv
from folscope.store.report_folder import ReportFolder
from folscope.store.why_folder import Question, Statement, WhyInfo

_END_OF_PROMPT = "<|answer|>"
_MOST_PARTS, _MOST_PANELS = 16, 12
_MEASURES = {
    "lost_when_put_back": ("put back", "share of the gain lost"),
    "lost_when_knocked_out": ("knocked out", "share of the gain lost"),
    "weights_moved": ("its weights", "relative change"),
}


def write_page(
    run_name: str, curve: Curve, info: WhyInfo, found: Explanation, rules: Mapping[str, RuleName]
) -> Answers:
    """Write the page of a finished `why` folder, with its tables and figures, and return its answers in words."""
    out, question = ReportFolder(found.page.parent), info.question
    frames = {name: getattr(found, name) for name in ("kinds", "rules", "parts", "groups", "trials")}
    for name, frame in frames.items():
        save_csv(frame, out.file(f"tables/{name}.csv"))
    figures = [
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
        figures={figure.name: embedded(figure, out) for figure in figures},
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


def _transition_figure(curve: Curve, question: Question) -> Figure:
    lines, stretch = {"the run": over_seeds([curve.values])}, Shading(question.after, "the transition", question.before)
    panel = Lines("", lines, {"threshold": question.level}, shading=stretch)
    caption = f"The run's own measurements. The branches start at step {question.at:,}."
    frame = curve.values.rename("value").rename_axis("step").reset_index()
    return Figure("transition", "The transition", caption, [panel], label_with_unit(curve), frame=frame)


def _parts_figure(found: Explanation) -> Figure:
    shown, panels = found.parts.head(_MOST_PARTS).set_index("part"), []
    for column, (title, unit) in _MEASURES.items():
        rows = shown.reindex(columns=[column, f"{column}_low", f"{column}_high"])
        panels.append(Intervals(title, rows.set_axis(["value", "low", "high"], axis=1), unit, "z.0%"))
    caption = (
        "Head 1.2 is head 2 of layer 1, from 0. A share of 100% takes the curve back to where it was before. Knocking "
        "out also removes what a part did earlier, so it can cost more than the gain. Parts depend on each other, so "
        "the shares do not add up."
    )
    if shown.lost_when_put_back_low.notna().any():
        caption += " Bars are 95% intervals over test examples."
    return Figure("parts", "Heads and MLPs", caption, panels, frame=found.parts)


def _delays_figure(found: Explanation) -> Figure:
    names = [f"{_short(row.group)} ({row.share_of_tokens:.1%})" for row in found.groups.itertuples()]
    rows = found.groups.rename(columns={"delay": "value"})[["value", "low", "high"]].set_axis(names)
    panel = Intervals("", rows.rename_axis("left out"), "delay against the placebo (steps)", "+z,.0f")
    caption = (
        "Dots are means over data orders. Bars are paired 95% intervals, Bonferroni-corrected over the groups. One "
        "that runs to the edge is censored there. Each group's share of tokens is in brackets."
    )
    return Figure("delays", "The delay without each group", caption, [panel], frame=found.groups)


def _traces_figure(curve: Curve, question: Question, found: Explanation) -> Figure:
    panels = []
    for group in found.groups.group[:_MOST_PANELS]:
        lines, followers = {}, {}
        for (is_placebo, order), trace in found.traces[found.traces.group == group].groupby(["placebo", "order"]):
            kind = "placebo" if is_placebo else "without the group"
            name = f"{kind}, order {order}" if kind in lines else kind
            if name != kind:
                followers[name] = kind
            lines[name] = over_seeds([trace.set_index("step").value])
        options: dict[str, Any] = {"is_linear": True, "followers": followers, "fewest_points": 1}
        panels.append(Lines(_short(group), lines, {"threshold": question.level}, **options))
    caption = "Each line is one branch. It ends once it has stayed beyond the threshold, or at the step limit."
    return Figure("trials", "Every branch", caption, panels, label_with_unit(curve), 3, frame=found.traces)


def _short(name: object) -> str:
    return textwrap.shorten(str(name).replace(",", ", "), 40, placeholder=" …")
