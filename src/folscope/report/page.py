"""One offline page, with its figures and tables beside it as files."""

import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve, transitions_as_json
from folscope.analysis.evidence import Evidence
from folscope.analysis.goals import Costs
from folscope.analysis.laws import Law
from folscope.analysis.verdicts import Judged
from folscope.config.sections import dotted
from folscope.probes.declared import HEAD_MEASURES
from folscope.progress import track
from folscope.report import (
    arm_figures,
    circuit_figures,
    exploring,
    findings,
    logic_figures,
    loss_figures,
    onsets,
    probe_figures,
    story,
    tables,
)
from folscope.report.figure import Figure, Heat, Lines, Stage, changes_of_runs, counter_of, panel_of, transition_steps
from folscope.report.goal_figures import goal_figure, goal_in_words
from folscope.report.law_figures import law_figure, law_in_words
from folscope.report.questions import MISTAKES, questions
from folscope.report.rendering import embedded, render
from folscope.report.rule_names import RuleName, parts_of, title_of, with_rule_names
from folscope.report.terms import Glossary
from folscope.report.why_answers import kind_name
from folscope.store.files import write_json
from folscope.store.records import save_csv
from folscope.store.report_folder import PAGE, PHASES, ReportFolder

_MOST_PANELS = 24


@dataclass(frozen=True)
class ClaimSection:
    """Its verdicts always go to tables/claims.csv. With `shown`, they are on the page too."""

    title: str
    claims: Sequence[Judged]
    preface: str = ""
    shown: bool = True
    advice: Callable[[Evidence], str] = lambda _: ""  # what to run for a claim that has no verdict


@dataclass(frozen=True)
class Additions:
    """What a client of the engine puts in the report."""

    sections: Sequence[ClaimSection] = ()
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = field(default_factory=list)
    law: Law | None = None
    rules: Mapping[str, RuleName] = field(default_factory=dict)
    costs: Costs | None = None
    terms: Mapping[str, str] = field(default_factory=dict)


def write_report(arms: Sequence[Arm], title: str, out: ReportFolder, additions: Additions) -> Path:
    main = arms[0]
    out.reserve(PAGE, PHASES)
    write_json(out.path / PHASES, transitions_as_json(_searched_curves(arms)))
    rules, held_out = _rules_of(main, additions.rules)
    untrained = dict.fromkeys(findings.rules_never_shown(main), "never shown") | dict.fromkeys(held_out, "held out")
    figures = _figures(arms, additions.figures, rules, untrained)
    figure_of = _marked_curves(figures)
    frames = _tables(arms, additions, figure_of)
    for name, frame in frames.items():
        save_csv(frame, out.file(f"tables/{name}.csv"))
    drawn = {figure.name: embedded(figure, out) for figure in track(figures, "Figures", len(figures))}
    first_figure = next((drawn.pop(name) for name in ("skills", "curves", "losses") if name in drawn), None)
    asked = questions(arms, frames, rules)
    unplaced = [drawn[name] for name in drawn if not any(name in question.figures for question in asked)]

    render(
        "page.html.jinja",
        out,
        title=title,
        glossary=Glossary(additions.terms),
        arms=arms,
        info=main.first.info,
        config=dotted(main.first.config.model_dump()) if main.first.is_trained else {},
        notes=additions.notes,
        left_out=list(dict.fromkeys(note for arm in arms for note in arm.first.info.notes)),
        opening=story.opening(main),
        story=story.story(main),
        other_arms=list(story.other_arms(arms, frames["controls"])),
        questions=asked,
        law=additions.law and _law_section(additions.law, out),
        goal=additions.costs and _goal_section(arms, additions.costs, out),
        branch=_branch_section(arms, out),
        sections=[section for section in additions.sections if section.shown and section.claims],
        tables={name: frame.to_dict("records") for name, frame in frames.items()},
        first_figure=first_figure,
        figures=drawn,
        own_figures=[one for one in unplaced if one.figure.name.startswith("probe-")],
        other_figures=[one for one in unplaced if not one.figure.name.startswith("probe-")],
        figure_of=figure_of,
        rule_names=rules,
        rule_parts=parts_of(rules, additions.rules),
        untrained=untrained,
        titles={code: title_of(code, rules) for code in rules},
        plain_name=lambda name: HEAD_MEASURES.get(name) or kind_name(name),
        mistakes=MISTAKES,
        completions=exploring.completions(main.first),
        statements=exploring.statements(main.first),
        attention=exploring.attention(main.first),
    )
    return out.path / PAGE


def _tables(arms: Sequence[Arm], additions: Additions, marked: Collection[str]) -> dict[str, pd.DataFrame]:
    frames = {
        "claims": tables.claims([claim for section in additions.sections for claim in section.claims]),
        "transitions": tables.transitions(arms, marked),
        "sensitivity": tables.sensitivity(arms[0]),
        "controls": tables.controls(arms),
        "order": onsets.order(arms[0]),
        "scores": tables.final_scores(arms),
        "completions": tables.completion_shares(arms[0]),
        "held-out-rules": tables.held_out_rules(arms[0]),
    }
    if additions.law:
        frames |= {"exponents": additions.law.exponents, "predictions": additions.law.left_out}
    if additions.costs:
        frames |= {"goal": additions.costs.arms, "goal-by-run": additions.costs.runs}
    return frames


def _rules_of(arm: Arm, known: Mapping[str, RuleName]) -> tuple[dict[str, RuleName], set[str]]:
    """Those that the run has records of, in the catalogue's order, and those of them that are held out."""
    run = arm.first
    own_sets = [name for name, about in run.sets.items() if not about.outside]
    recorded = run.frame.loc[run.frame["set"].isin(own_sets), ["set", "rule"]].dropna().drop_duplicates()
    held_out = {rule for name, rule in zip(recorded["set"], recorded.rule, strict=True) if run.sets[name].held_out}
    codes = list(dict.fromkeys(recorded.rule))
    rules = {code: rule for code, rule in known.items() if code in codes}
    return rules | {code: RuleName("", "") for code in codes if code not in known}, held_out


def _marked_curves(figures: Sequence[Figure]) -> dict[str, str]:
    """For each curve, the first figure that marks its transitions."""
    figure_of: dict[str, str] = {}
    for figure in figures:
        for panel in figure.panels:
            for mark in panel.transitions if isinstance(panel, Lines) else ():
                figure_of.setdefault(mark.curve, figure.name)
    return figure_of


def _law_section(law: Law, out: ReportFolder) -> dict[str, Any]:
    return {"sentences": law_in_words(law), "figure": embedded(law_figure(law), out)}


def _goal_section(arms: Sequence[Arm], costs: Costs, out: ReportFolder) -> dict[str, Any]:
    return {"sentences": goal_in_words(costs), "figure": embedded(goal_figure(arms, costs), out)}


def _branch_section(arms: Sequence[Arm], out: ReportFolder) -> dict[str, Any] | None:
    figure = arm_figures.branch_and_parent(arms)
    if figure is None:
        return None
    return {"sentence": arm_figures.branching_in_words(arms[0].first), "figure": embedded(figure, out)}


def _searched_curves(arms: Sequence[Arm]) -> dict[str, Curve]:
    """A lone run's are all that are analysed. Several runs have those that the page speaks of."""
    if len(arms) == 1 and len(arms[0].runs) == 1:
        return {curve.name: curve for curve in arms[0].first.analysed}
    return {
        f"{run.name}: {name}": curve
        for arm in arms
        for run in arm.runs
        for name in findings.reported_curves(arm)
        if (curve := run.find(name))
    }


def _figures(
    arms: Sequence[Arm], added: Sequence[Figure], rules: Mapping[str, RuleName], untrained: Mapping[str, str]
) -> list[Figure]:
    """Those that the records have something for."""
    main = arms[0]
    figures = [
        logic_figures.skills(main),
        *probe_figures.figures(arms),
        loss_figures.overview(main),
        arm_figures.side_by_side(arms),
        *logic_figures.figures(main),
        *circuit_figures.figures(main),
        *loss_figures.figures(main),
        *added,
    ]
    marked = _marked_curves(figures)
    unmarked = [
        panel_of(main, name, textwrap.fill(main.first.curve(name).label, 34), "overall")
        for name in findings.reported_curves(main)
        if name not in marked and transition_steps(main, name)
    ]
    caption = "The main curves with a transition that no other figure marks."
    figures.append(Figure("transitions", "Further curves with transitions", caption, unmarked[:_MOST_PANELS], "value"))
    bands = f"Mean and range of {findings.seed_count(main)}" if main.runs[1:] else "Any band is one standard error"
    kept, label = [], findings.whole_set_label(main)
    for figure in figures:
        panels = [with_rule_names(panel, rules, untrained, label) for panel in figure.panels if panel]
        for panel in (panel for panel in panels if isinstance(panel, Lines)):
            panel.first_stage = panel.first_stage or Stage(main.first.info.origin)
            panel.x = panel.x if main.first.folder else panel.x.replace("step", counter_of(arms))
        if panels:
            caption = figure.caption.replace(f"the {findings.TRAINED}", label)
            of_bands = (figure.bands or bands) + _uneven_runs(panels)
            kept.append(replace(figure, panels=panels, caption=caption, bands=of_bands))
    return kept


def _uneven_runs(panels: Sequence[Lines | Heat]) -> str:
    lines = [band for panel in panels if isinstance(panel, Lines) for band in panel.lines.values()]
    steps = sorted({step for band in lines for step in changes_of_runs(band)})
    if not steps:
        return ""
    where = f"after step {steps[0]:,.0f}" if len(steps) == 1 else f"between steps {steps[0]:,.0f} and {steps[-1]:,.0f}"
    return f". The number of runs in a mean changes {where}, and that alone can make it jump"
