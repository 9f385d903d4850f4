"""One offline page, with its figures and tables beside it as files."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis import tables
from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve, transitions_as_json
from folscope.analysis.seeds import notable_transitions, reported_curves
from folscope.progress import track
from folscope.report import arm_figures, exploring, story, timeline
from folscope.report.arm_figures import goal_figure, goal_in_words
from folscope.report.chapters import Additions, Chapter, Milestone
from folscope.report.declared_figures import undeclared_figures
from folscope.report.declared_sections import declared_section
from folscope.report.exploring import library
from folscope.report.figure import Figure, Heat, Lines, Shading, changes_of_runs, counter_of
from folscope.report.grid_figures import law_figure, law_in_words, map_figure, map_in_words
from folscope.report.rendering import embedded, render
from folscope.store.files import write_json
from folscope.store.records import save_csv
from folscope.store.report_folder import PAGE, PHASES, ReportFolder
from folscope.store.sections import dotted

_OF_TRUST = ("arms", "training")  # figures
_FIXED_ANCHORS = {"top", "timeline", "sample", "explore", "trust", "controls", "claims", "figures", "setup", "parent"}


def write_report(arms: Sequence[Arm], title: str, out: ReportFolder, additions: Additions) -> Path:
    """Write the page of these arms, the main one first, with its figures and tables. Return the page's path."""
    main, run = arms[0], arms[0].first
    law, costs, mapped = additions.law, additions.costs, additions.map
    out.reserve(PAGE, PHASES)
    write_json(out.path / PHASES, transitions_as_json(_searched_curves(arms)))
    specs = [spec for declaration in run.declarations.values() for spec in declaration.sections or ()]
    specs.sort(key=lambda spec: not (spec.leads or spec.shares or spec.by_tag))  # accuracies come first
    declared = [declared_section(main, spec, additions) for spec in specs]
    undeclared = list(undeclared_figures(arms))
    figures = [*additions.figures, *(figure for _, its in declared for figure in its), *undeclared]
    figures = _finished(arms, [*figures, arm_figures.side_by_side(arms)], additions)
    figure_of = _marked_curves(figures)
    drawn = {figure.name: embedded(figure, out) for figure in track(figures, "Figures", len(figures))}
    details = {
        "completions": exploring.completions(run, additions.transcriber),
        "tokens": exploring.statements(run),
        "attention": exploring.attention(run),
    }

    first_figure = next((name for name in (*additions.first_figures, "curves") if name in drawn), None)
    available = drawn.keys() - {first_figure, *_OF_TRUST}
    chapters = [*additions.chapters, *(chapter for chapter, _ in declared)]
    chapters = list(_placed(chapters, available, {kind for kind, data in details.items() if data}))
    chapters = list(_with_distinct_anchors(chapters, {*drawn, *_FIXED_ANCHORS}))
    accuracies = [milestone for chapter in chapters for milestone in chapter.milestones]
    milestones = timeline.timeline(main, accuracies, additions.skills, additions.pooled_curves)
    lead = None if first_figure else next((chapter for chapter in chapters if chapter.leads), None)
    frames = _tables(arms, additions, figure_of)
    frames["timeline"] = pd.DataFrame(milestones, columns=Milestone._fields).drop(columns="figure")
    for name, frame in (frames | {one.name: one.frame for chapter in chapters for one in chapter.tables}).items():
        save_csv(frame, out.file(f"tables/{name}.csv"))
    branch = arm_figures.branch_and_parent(arms)

    render(
        "page.html.jinja",
        out,
        title=title,
        terms=additions.terms,
        arms=arms,
        info=run.info,
        config=dotted(run.config.model_dump()) if run.is_trained else {},
        notes=additions.notes,
        left_out=list(dict.fromkeys(note for arm in arms for note in arm.first.info.notes)),
        opening=story.opening(main, additions.data),
        milestones=milestones,
        axis=timeline.StepAxis(milestones, run.last_step),
        counter=counter_of(arms),
        ending=list(_ending(main, lead, additions)),
        library=library(arms, figure_of, [*additions.sources, *additions.plot_options]),
        other_arms=list(story.other_arms(arms, frames["controls"])),
        lead=lead,
        first_figure=first_figure,
        chapters=[chapter for chapter in chapters if chapter is not lead],
        trust=Chapter("trust", "Can I trust this?", list(story.trust_in(main, frames)), figures=_OF_TRUST, unfolded=0),
        map=mapped and {"sentences": map_in_words(mapped), "figure": embedded(map_figure(mapped), out)},
        law=law and {"sentences": law_in_words(law), "figure": embedded(law_figure(law), out)},
        goal=costs and {"sentences": goal_in_words(costs), "figure": embedded(goal_figure(arms, costs), out)},
        branch=branch and {"sentence": arm_figures.branching_in_words(run), "figure": embedded(branch, out)},
        sections=[section for section in additions.sections if section.shown and section.claims],
        tables={name: frame.to_dict("records") for name, frame in frames.items()},
        figures=drawn,
        more_figures=[name for name in drawn if name in available],
        undeclared={figure.name for figure in undeclared},
        figure_of=figure_of,
        titles=dict(additions.titles),
        details=details,
        transcript_key=additions.transcript_key,
    )
    return out.path / PAGE


def _ending(main: Arm, lead: Chapter | None, additions: Additions) -> Iterator[str]:
    if not notable_transitions(main):
        yield timeline.without_transitions(main)
    yield from additions.ending
    if lead and lead.tables and not additions.ending:
        label, share, *_ = lead.tables[0].rows[0]
        yield f"Final accuracy on {label}: {share}."


def _placed(chapters: Sequence[Chapter], figures: set[str], details: set[str]) -> Iterator[Chapter]:
    """Yield the chapters that have something to show. Each takes its figures and details out of the two sets."""
    for chapter in chapters:
        its_figures = [name for name in chapter.figures if name in figures]
        its_details = [kind for kind in chapter.details if kind in details]
        figures.difference_update(its_figures)
        details.difference_update(its_details)
        if chapter.answer or chapter.tables or its_figures or its_details:
            yield replace(chapter, figures=its_figures, details=its_details)


def _with_distinct_anchors(chapters: Sequence[Chapter], taken: set[str]) -> Iterator[Chapter]:
    for chapter in chapters:
        key = chapter.key or "section"
        while key in taken:
            key += "-section"
        taken.add(key)
        yield replace(chapter, key=key)


def _tables(arms: Sequence[Arm], additions: Additions, marked: Collection[str]) -> dict[str, pd.DataFrame]:
    frames = {
        "claims": tables.claims([claim for section in additions.sections for claim in section.claims]),
        "transitions": tables.transitions(arms, marked),
        "sensitivity": tables.sensitivity(arms[0]),
        "controls": tables.controls(arms),
        "scores": tables.final_scores(arms),
    }
    if additions.map:
        frames["thresholds"] = additions.map.thresholds
    if additions.law:
        frames |= {"exponents": additions.law.exponents, "predictions": additions.law.left_out}
    if additions.costs:
        frames |= {"goal": additions.costs.arms, "goal-by-run": additions.costs.runs}
    return frames


def _marked_curves(figures: Sequence[Figure]) -> dict[str, str]:
    """Name, for each curve, the first figure that marks its transitions."""
    figure_of: dict[str, str] = {}
    for figure in figures:
        for panel in figure.panels:
            for mark in panel.transitions if panel and isinstance(panel, Lines) else ():
                figure_of.setdefault(mark.curve, figure.name)
    return figure_of


def _searched_curves(arms: Sequence[Arm]) -> dict[str, Curve]:
    """Return all the analysed curves of a lone run, or of several runs those that the page speaks of."""
    if len(arms) == 1 and len(arms[0].runs) == 1:
        return {curve.name: curve for curve in arms[0].first.analysed}
    return {
        f"{run.name}: {name}": curve
        for arm in arms
        for run in arm.runs
        for name in reported_curves(arm)
        if (curve := run.find(name))
    }


def _finished(arms: Sequence[Arm], figures: Sequence[Figure], additions: Additions) -> list[Figure]:
    """Keep the figures that have data, and put them in this run's words. Of two with one name, the first is kept."""
    main = arms[0]
    bands = f"Mean and range of {story.seed_count(main)}" if main.runs[1:] else arm_figures.ONE_ERROR
    kept: dict[str, Figure] = {}
    for figure in figures:
        panels = [_reworded(panel, additions) for panel in figure.panels if panel]
        for panel in (panel for panel in panels if isinstance(panel, Lines) and not panel.is_linear):
            panel.shading = panel.shading or Shading(main.first.info.origin)
            panel.x = panel.x if main.first.folder else panel.x.replace("step", counter_of(arms))
        if panels:
            of_bands = (figure.bands or bands) + _uneven_runs(panels)
            kept.setdefault(figure.name, replace(figure, panels=panels, bands=of_bands))
    return list(kept.values())


def _reworded(panel: Lines | Heat, additions: Additions) -> Lines | Heat:
    words: dict[Any, str] = {**additions.titles, **additions.wording}
    title = words.get(panel.title, panel.title)
    if isinstance(panel, Lines):
        return replace(panel, title=title, lines={words.get(name, name): band for name, band in panel.lines.items()})
    places = {code: place for place, code in enumerate(additions.titles)}
    rows = sorted(panel.cells.index, key=lambda row: places.get(row, len(places)))
    cells = panel.cells.loc[rows].set_axis([words.get(row, row) for row in rows]).rename_axis(panel.cells.index.name)
    return replace(panel, title=title, cells=cells)


def _uneven_runs(panels: Sequence[Lines | Heat]) -> str:
    lines = [band for panel in panels if isinstance(panel, Lines) for band in panel.lines.values()]
    steps = sorted({step for band in lines for step in changes_of_runs(band)})
    if not steps:
        return ""
    where = f"after step {steps[0]:,.0f}" if len(steps) == 1 else f"between steps {steps[0]:,.0f} and {steps[-1]:,.0f}"
    return f". The number of runs in a mean changes {where}, which alone can make it jump"
