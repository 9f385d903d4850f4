"""The commands that measure and read results."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from folscope.cli.options import AsJson, Folder, Out, print_json

Folders = Annotated[list[Path], Argument(metavar="DIR...")]


def score(
    model: Annotated[str, Argument(help="A run's folder, or a Hugging Face model's name or folder.")],
    out: Out,
    probe: Annotated[
        list[str] | None,
        Option(help="A built-in probe, such as loss, dyck or circuits, or FILE.py:function. Repeatable."),
    ] = None,
    corpus: Annotated[
        Path | None, Option(metavar="DIR", help="Use this corpus's test sets. A run has its own.")
    ] = None,
    statements: Annotated[Path | None, Option(metavar="FILE", help="Score your own statements.")] = None,
    step: Annotated[list[int] | None, Option(help="A snapshot of the run. Repeatable. By default all.")] = None,
    revision: Annotated[list[str] | None, Option(help="A revision of the model, such as step1000. Repeatable.")] = None,
    per_token: Annotated[bool, Option("--per-token", help="Write each example's and token's loss to Parquet.")] = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Probe a run's snapshots or a Hugging Face model.

    What is already scored in the folder is skipped.
    """
    from folscope.experiment import score as scoring

    scoring.score(model, out, probe or (), corpus, statements, step or (), revision or (), per_token, device)
    print(out)


def metrics(folder: Folder) -> None:
    """Print a run's records as one long CSV table."""
    from folscope.store.records import write_csv
    from folscope.store.run_folder import RunFolder

    write_csv(RunFolder(folder).metrics(), sys.stdout)


def phases(
    paths: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, sweeps, or CSV files with a step column.")],
    step_column: Annotated[str | None, Option(help="The CSV's column of steps, if it has another name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the transitions in runs or in any CSV of curves."""
    from folscope.analysis.curves import transitions_as_json
    from folscope.analysis.logs import curves_in
    from folscope.analysis.phases import FEWEST_POINTS
    from folscope.probes import declared
    from folscope.progress import say

    curves = curves_in(paths, declared.built_in, step_column)
    if short := [name for name, curve in curves.items() if curve.transitions is None]:
        more = f" and {len(short) - 5:,} more" if len(short) > 5 else ""
        say(f"Too few points (the detector needs {FEWEST_POINTS} after step 0): {', '.join(short[:5])}{more}")
    if as_json:
        return print_json(transitions_as_json(curves))
    for name, curve in curves.items():
        if curve.transitions is not None:
            print(f"{name}: {len(curve.transitions) or 'none'}")
        for t in curve.transitions or ():
            print(f"  step {t.step:,.1f} (90% interval {t.low:,.1f} to {t.high:,.1f}), change {t.change:+.3g}")


def report(
    folders: Folders,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="By default the folder, or for several, comparison/ in the first.")
    ] = None,
    study: Annotated[bool, Option("--claims", help="Show the verdicts on the study's thirteen claims.")] = False,
    claim: Annotated[
        list[str] | None, Option(metavar="FILE.py:function", help="Judge your own claim. Repeatable.")
    ] = None,
) -> None:
    """Draw the report of runs, scores or a sweep again."""
    from folscope.api import reporting

    print(reporting.report(folders, out, study, reporting.users_claims(claim or ())))
