"""One offline page, with its figures and tables beside it as files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from folscope.analysis import tables
from folscope.analysis.arms import Arm, counter_of
from folscope.analysis.curves import Curve, transitions_as_json
from folscope.analysis.seeds import notable_transitions, reported_curves
from folscope.analysis.standings import ladders_curve
from folscope.analysis.verdicts import Judged
from folscope.progress import track
from folscope.report import comparisons, exploring, story, timeline
from folscope.report.chapters import Additions, Chapter, Milestone
from folscope.report.declared_figures import undeclared_figures
from folscope.report.declared_sections import declared_section
from folscope.report.differences import differences
from folscope.report.figure import Figure, Heat, Lines, Panel, Shading, changes_of_runs
from folscope.report.rendering import embedded, render
from folscope.report.transcripts import presentation_of
from folscope.store.files import write_json
from folscope.store.records import save_csv
from folscope.store.report_folder import PAGE, PHASES, ReportFolder
from folscope.store.sections import dotted

_OF_TRUST = ("arms", "training")  # figures
_FIXED_ANCHORS = {"top", "timeline", "sample", "explore", "trust", "controls", "claims", "figures", "setup", "try"}


class Finding(NamedTuple):
    """One of the answers that open the page. It leads to a `figure`, or else to a `curve` in the explorer."""

    title: str
    sentences: Sequence[str]
    figure: str | None
    compares: bool = False
    curve: str = ""


def write_report(arms: Sequence[Arm], title: str, out: ReportFolder, additions: Additions) -> Path:
    """Write the page of these arms, the main one first, with its figures and tables. Return the page's path."""
    main, run = arms[0], arms[0].first
    out.reserve(PAGE, PHASES)
    write_json(out.path / PHASES, transitions_as_json(_searched_curves(arms)))
    chapters, undeclared = _chapters(arms, additions), list(undeclared_figures(arms))
    own = [figure for chapter in chapters for figure in chapter.figures if isinstance(figure, Figure)]
    figures = _finished(arms, [*additions.figures, *own, *undeclared, comparisons.side_by_side(arms)], additions)
    figure_of = _marked_curves(figures)
    drawn = {figure.name: embedded(figure, out) for figure in track(figures, "Figures", len(figures))}
    drawn = {name: one._replace(claims=_claims_on(name, additions)) for name, one in drawn.items()}
    details = {
        "completions": exploring.completions(run, additions.tasks),
        "tokens": exploring.statements(run),
        "attention": exploring.attention(run),
    }

    first_figure = next((name for name in (*additions.first_figures, "curves") if name in drawn), None)
    available = drawn.keys() - {first_figure, *_OF_TRUST}
    chapters = list(_placed(chapters, available, {kind for kind, data in details.items() if data}))
    chapters = list(_with_distinct_anchors(chapters, {*drawn, *_FIXED_ANCHORS}))
    accuracies = [milestone for chapter in chapters for milestone in chapter.milestones]
    milestones = timeline.timeline(main, accuracies, additions)
    own_tables = [table for chapter in chapters for table in chapter.tables]
    frames = {
        "claims": tables.claims([claim for section in additions.sections for claim in section.claims]),
        "transitions": tables.transitions(arms, figure_of),
        "sensitivity": tables.sensitivity(main),
        "controls": tables.controls(arms),
        "scores": tables.final_scores(arms),
        "timeline": pd.DataFrame(milestones, columns=Milestone._fields).drop(columns="figure"),
    }
    for name, frame in (frames | {table.name: table.frame for table in own_tables}).items():
        save_csv(frame, out.file(f"tables/{name}.csv"))

    render(
        "page.html.jinja",
        out,
        title=title,
        terms=additions.terms,
        arms=arms,
        info=run.info,
        config=dotted(run.config.model_dump()) if run.is_trained else {},
        additions=additions,
        left_out=list(dict.fromkeys(note for arm in arms for note in arm.first.info.notes)),
        findings=_findings(arms, chapters, first_figure, figure_of),
        opening=[story.opening(main, additions.data), *(presentation_of(task).asks for task in additions.tasks)],
        differences=differences(arms),
        milestones=milestones,
        axis=timeline.StepAxis(milestones, run.last_step),
        counter=counter_of(arms),
        ending="" if notable_transitions(main) else timeline.without_transitions(main),
        library=exploring.library(arms, figure_of, additions, own_tables),
        first_figure=first_figure,
        chapters=chapters,
        trust=Chapter("trust", "Can I trust this?", list(story.trust_in(main, frames)), figures=_OF_TRUST, unfolded=0),
        sections=[section for section in additions.sections if section.shown and section.claims],
        tables={name: frame.to_dict("records") for name, frame in frames.items()},
        figures=drawn,
        more_figures=[name for name in drawn if name in available],
        undeclared={figure.name for figure in undeclared},
        figure_of=figure_of,
        titles=dict(additions.titles),
        details=details,
    )
    return out.path / PAGE


def _claims_on(figure: str, additions: Additions) -> list[Judged]:
    sections = [section for section in additions.sections if section.shown]
    return [claim for one in sections for claim in one.claims if figure in one.figures.get(claim.name, ())]


def _chapters(arms: Sequence[Arm], additions: Additions) -> list[Chapter]:
    """Return every chapter in order: those that compare the arms, those that lead, and the rest."""
    specs = [spec for declaration in arms[0].first.declarations.values() for spec in declaration.sections or ()]
    specs.sort(key=lambda spec: not (spec.leads or spec.shares or spec.by_tag))  # accuracies come first
    declared = [declared_section(arms[0], spec, additions) for spec in specs]
    if any(chapter.leads for chapter in additions.chapters):  # a client's own answer stands for those of the probes
        declared = [replace(chapter, leads=False) for chapter in declared]
    reach = comparisons.reach_chapter(arms)
    curve = ladders_curve(arms)
    ladders = next((one for one, spec in zip(declared, specs, strict=True) if curve in spec.by_tag.values()), None)
    if reach and ladders and not reach.compares:  # one chapter has both the answer and the details
        declared.remove(ladders)
        reach = replace(reach, tables=ladders.tables, figures=[*reach.figures, *ladders.figures])
    branch = comparisons.branch_chapter(arms)
    has_answer = (branch and not arms[2:]) or any(chapter.compares or chapter.leads for chapter in additions.chapters)
    accuracy = None if has_answer else comparisons.accuracy_chapter(arms)
    shared = [branch, reach, accuracy, comparisons.tries_chapter(arms)]
    chapters = [*additions.chapters, *declared, *filter(None, shared)]
    return sorted(chapters, key=lambda chapter: 0 if chapter.compares else 1 if chapter.leads else 2)


def _findings(
    arms: Sequence[Arm], chapters: Sequence[Chapter], first_figure: str | None, figure_of: Mapping[str, str]
) -> list[Finding]:
    """Return the answers of the comparisons, or else of the chapters that lead, or else what the main curves did."""
    leading = [one for one in chapters if one.compares] or [one for one in chapters if one.leads and one.answer]
    findings = []
    for chapter in leading:
        shown = [*chapter.figures[: chapter.unfolded], first_figure, *chapter.figures, chapter.key]
        findings.append(Finding(chapter.title, chapter.answer, str(next(filter(None, shown))), chapter.compares))
    return findings or [
        Finding(f"How did {arms[0].first.curve(name).label} move?", [words], figure_of.get(name), curve=name)
        for name, words in story.main_changes(arms)
    ]


def _placed(chapters: Sequence[Chapter], figures: set[str], details: set[str]) -> Iterator[Chapter]:
    """Yield the chapters that have something to show. Each takes its figures and details out of the two sets."""
    for chapter in chapters:
        names = (figure if isinstance(figure, str) else figure.name for figure in chapter.figures)
        its_figures = [name for name in names if name in figures]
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
    bands = f"Mean and range of {story.seed_count(main)}" if main.runs[1:] else comparisons.ONE_ERROR
    kept: dict[str, Figure] = {}
    for figure in figures:
        panels = [_reworded(panel, additions) for panel in figure.panels if panel]
        for panel in (panel for panel in panels if isinstance(panel, Lines) and not panel.ticks):
            panel.shading = panel.shading or (None if figure.bands else Shading(main.first.info.origin))
            panel.x = panel.x if main.first.folder else panel.x.replace("step", counter_of(arms))
        if panels:
            of_bands = (figure.bands or bands) + _uneven_runs(panels)
            kept.setdefault(figure.name, replace(figure, panels=panels, bands=of_bands))
    return list(kept.values())


def _reworded(panel: Panel, additions: Additions) -> Panel:
    words: dict[Any, str] = {**additions.titles, **additions.wording}
    title = words.get(panel.title, panel.title)
    if isinstance(panel, Lines):
        return replace(panel, title=title, lines={words.get(name, name): band for name, band in panel.lines.items()})
    if not isinstance(panel, Heat):
        return panel
    places = {code: place for place, code in enumerate(additions.titles)}
    rows = sorted(panel.cells.index, key=lambda row: places.get(row, len(places)))
    cells = panel.cells.loc[rows].set_axis([words.get(row, row) for row in rows]).rename_axis(panel.cells.index.name)
    return replace(panel, title=title, cells=cells)


def _uneven_runs(panels: Sequence[Panel]) -> str:
    lines = [band for panel in panels if isinstance(panel, Lines) for band in panel.lines.values()]
    steps = sorted({step for band in lines for step in changes_of_runs(band)})
    if not steps:
        return ""
    where = f"after step {steps[0]:,.0f}" if len(steps) == 1 else f"between steps {steps[0]:,.0f} and {steps[-1]:,.0f}"
    return f". The number of runs in a mean changes {where}, which alone can make it jump"
