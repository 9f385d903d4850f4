"""One offline page, with its figures and tables beside it as files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve, transitions_as_json
from folscope.analysis.laws import Law
from folscope.analysis.verdicts import Judged
from folscope.progress import track
from folscope.report import (
    arm_figures,
    circuit_figures,
    findings,
    logic_figures,
    loss_figures,
    onsets,
    probe_figures,
    tables,
)
from folscope.report.copying_story import copying_story
from folscope.report.figure import Figure, Lines, Stage
from folscope.report.law_figures import law_figure, law_in_words
from folscope.report.rendering import embedded, render
from folscope.settings import dotted
from folscope.store.files import write_json
from folscope.store.records import save_csv
from folscope.store.run_folder import PHASES


@dataclass(frozen=True)
class ClaimSection:
    """Its verdicts always go to tables/claims.csv. With `shown`, they are on the page too."""

    title: str
    claims: Sequence[Judged]
    preface: str = ""
    shown: bool = True


@dataclass(frozen=True)
class Additions:
    """What a client of the engine puts in the report."""

    sections: Sequence[ClaimSection] = ()
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = field(default_factory=list)
    law: Law | None = None


def write_report(arms: Sequence[Arm], title: str, out: Path, additions: Additions) -> Path:
    main = arms[0]
    write_json(out / PHASES, transitions_as_json(_searched_curves(arms)))
    frames = {
        "claims": tables.claims([claim for section in additions.sections for claim in section.claims]),
        "transitions": tables.transitions(arms),
        "sensitivity": tables.sensitivity(main),
        "controls": tables.controls(arms),
        "order": onsets.order(main),
        "scores": tables.final_scores(arms),
        "completions": tables.completion_shares(main),
    }
    if additions.law:
        frames |= {"exponents": additions.law.exponents, "predictions": additions.law.left_out}
    for name, frame in frames.items():
        save_csv(frame, out / "tables" / f"{name}.csv")
    figures = _figures(arms, additions.figures)

    render(
        "page.html.jinja",
        out / "report.html",
        law=additions.law and _law_section(additions.law, out),
        branch=_branch_section(arms, out),
        title=title,
        arms=arms,
        info=main.first.info,
        config=dotted(main.first.config.model_dump()) if main.first.is_trained else {},
        notes=additions.notes,
        left_out=list(dict.fromkeys(note for arm in arms for note in arm.first.info.notes)),
        story=list(findings.story(main)),
        copying={run.name: " ".join(copying_story(run)) for run in main.runs},
        ending=list(findings.ending(main)),
        sections=[section for section in additions.sections if section.shown and section.claims],
        tables={name: frame.to_dict("records") for name, frame in frames.items()},
        figures=[embedded(figure, out) for figure in track(figures, "Figures", len(figures))],
        completions=tables.sample_completions(main.first),
        coloured=list(tables.coloured(main.first)),
    )
    return out / "report.html"


def _law_section(law: Law, out: Path) -> dict[str, Any]:
    return {"sentences": law_in_words(law), "figure": embedded(law_figure(law), out)}


def _branch_section(arms: Sequence[Arm], out: Path) -> dict[str, Any] | None:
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


def _figures(arms: Sequence[Arm], added: Sequence[Figure]) -> list[Figure]:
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
    seeds = len(main.runs)
    bands = f"Mean and range of {seeds} seeds" if seeds > 1 else "One seed; any band is one standard error"
    kept = []
    for figure in figures:
        panels = [panel for panel in figure.panels if panel]
        for panel in panels:
            if isinstance(panel, Lines) and panel.first_stage is None:
                panel.first_stage = Stage(main.first.info.origin)
        if panels:
            kept.append(replace(figure, panels=panels, bands=figure.bands or bands))
    return kept
