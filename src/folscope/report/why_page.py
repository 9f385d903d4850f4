"""The page of `folscope why`, with its figures and tables beside it as files."""

import math
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from folscope.analysis.curves import Curve, part_name
from folscope.analysis.explanations import Explanation
from folscope.report import why_figures
from folscope.report.rendering import embedded, render
from folscope.report.rule_names import RuleName, title_of
from folscope.report.why_answers import NAME_TERMS, Answers, answers, interval, kind_name
from folscope.store.records import save_csv
from folscope.store.report_folder import ReportFolder
from folscope.store.why_folder import Statement, Where, WhyInfo

_END_OF_PROMPT = "<|answer|>"


def write_page(
    run_name: str, curve: Curve, info: WhyInfo, found: Explanation, rules: Mapping[str, RuleName]
) -> Answers:
    """Write the page of a finished `why` folder, with its tables and figures, and return its answers in words."""
    assert info.where is not None
    found = replace(found, parts=found.parts.merge(_share_intervals(info.where), on="part"))
    out, question = ReportFolder(found.page.parent), info.question
    frames = {name: getattr(found, name) for name in ("kinds", "rules", "parts", "groups", "trials")}
    for name, frame in frames.items():
        save_csv(frame, out.file(f"tables/{name}.csv"))
    sketches = [
        why_figures.transition(curve, question),
        why_figures.parts(found),
        why_figures.delays(found),
        why_figures.traces(curve, question, found),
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


def _share_intervals(where: Where) -> pd.DataFrame:
    """Return the ends of the intervals of each part's two shares, with NaN where there is none."""
    rows = []
    for part in where.parts:
        name = f"MLP {part.layer}" if part.head is None else part_name(None, None, part.layer, part.head)
        row: dict[str, str | float] = {"part": name}
        for share in ("lost_when_put_back", "lost_when_knocked_out"):
            row[f"{share}_low"], row[f"{share}_high"] = getattr(part, share) or (math.nan, math.nan)
        rows.append(row)
    return pd.DataFrame(rows)


def _grouped_by(found: Explanation, tasks: set[str]) -> str:
    """An example that has no rule counts under its task."""
    are_tasks = [name in tasks for name in found.rules.get("rule", ())]
    return "task" if all(are_tasks) else "rule or task" if any(are_tasks) else "rule"


def _prompt_length(statement: Statement) -> int:
    """In pieces. A task's prompt is not scored. A statement of the corpus has no prompt."""
    return next((place for place, piece in enumerate(statement.pieces, 1) if piece[0].endswith(_END_OF_PROMPT)), 0)
