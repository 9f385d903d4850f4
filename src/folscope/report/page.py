"""One offline page, with its figures and tables beside it as files."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from folscope.analysis import curves, seeds
from folscope.analysis.arms import Arm, read_arms
from folscope.analysis.verdicts import judge
from folscope.progress import track
from folscope.report import arm_figures, circuit_figures, dyck_figures, logic_figures, loss_figures, tables
from folscope.report.drawing import save
from folscope.report.figure import Figure, Lines
from folscope.settings import dotted
from folscope.store.files import atomic, refuse_if_occupied, write_json, write_text
from folscope.store.records import write_csv
from folscope.store.run import PHASES

_OF_MAIN_ARM = (loss_figures, dyck_figures, logic_figures, circuit_figures)


def write_report(folders: Sequence[Path], out: Path | None = None) -> Path:
    arms, notes = read_arms(folders)
    main, out = arms[0], out or (folders[0] if len(folders) == 1 else folders[0] / "comparison")
    if len(folders) > 1 or out.resolve() != folders[0].resolve():
        refuse_if_occupied(out, PHASES)
    write_json(out / PHASES, _phases(arms))
    judged = judge(arms) if "config" in main.runs[0].info else []
    found = {
        "claims": tables.claims(judged),
        "transitions": tables.transitions(arms),
        "controls": tables.controls(arms),
    }
    found |= {"order": seeds.order(main), "scores": tables.final_scores(arms)}
    for name, table in found.items():
        with atomic(out / "tables" / f"{name}.csv") as partial, partial.open("w", encoding="utf-8", newline="") as file:
            write_csv(table, file)
    figures = _figures(arms)
    images = [
        base64.b64encode(save(own, out / "figures").read_bytes()).decode()
        for own in track(figures, "Figures", len(figures))
    ]

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    templates.filters["number"] = lambda value, form=".2f": format(value, form) if value == value else "–"
    templates.tests["of_a_control"] = lambda reading: reading.startswith("control ")
    info = main.runs[0].info
    page = templates.get_template("page.html.jinja").render(
        title=", ".join(folder.resolve().name for folder in folders),
        arms=arms,
        info=info,
        config=dotted(info.get("config", {})),
        notes=notes,
        left_out=list(dict.fromkeys(note for arm in arms for note in arm.runs[0].info.get("notes", []))),
        story=list(tables.story(main)),
        ending=list(tables.ending(main)),
        claims=judged,
        tables={name: table.to_dict("records") for name, table in found.items()},
        curve_names=tables.CURVES,
        figures=list(zip(figures, images, strict=True)),
        coloured=list(tables.coloured(main.runs[0])),
    )
    write_text(out / "report.html", page)
    return out / "report.html"


def _phases(arms: Sequence[Arm]) -> dict[str, list[dict[str, float]]]:
    """A lone run's has every curve. One of several runs has the curves that the page speaks of."""
    runs = [run for arm in arms for run in arm.runs]
    if len(runs) == 1:
        return curves.as_json({name: runs[0].transitions(name) for name in runs[0].curves})
    return curves.as_json(
        {f"{run.name}: {n}": run.transitions(n) for run in runs for n in tables.CURVES if n in run.curves}
    )


def _figures(arms: Sequence[Arm]) -> list[Figure]:
    """Those that the records have something for."""
    own = [figure for module in _OF_MAIN_ARM for figure in module.figures(arms[0])]
    for panel in (panel for figure in own for panel in figure.panels if isinstance(panel, Lines)):
        panel.priming = arms[0].runs[0].priming
    count = len(arms[0].runs)
    bands = f"Mean and range of {count} seeds" if count > 1 else "One seed; any band is one standard error"
    own = [replace(figure, bands=bands) for figure in own]
    compared = [replace(figure, bands="Mean and range of each arm's seeds") for figure in arm_figures.figures(arms)]
    figures = [own[0], *compared, *own[1:]]
    return [replace(figure, panels=kept) for figure in figures if (kept := list(filter(None, figure.panels)))]
