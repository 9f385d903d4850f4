"""The commands that measure and read results."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from folscope.cli.options import AsJson, CodeAgain, Folder, Out, Port, print_json
from folscope.errors import InputError
from folscope.progress import say

_CURVES_FOR_A_WORKER = 25  # fewer take less time than it needs to start
Sources = Annotated[list[Path], Argument(metavar="SOURCE...", help="Runs, sweeps or their .zip, or other tools' logs.")]
StepColumn = Annotated[str | None, Option(help="A log's step column.")]
Pattern = Annotated[
    str | None,
    Option(metavar="REGEX", help="Parse a text log; named groups give the step and the curves."),
]


def score(
    model: Annotated[str, Argument(help="A run's folder, or a Hugging Face model's name or folder.")],
    out: Out,
    probe: Annotated[
        list[str] | None,
        Option(help="A built-in probe, or FILE.py:function. Repeatable."),
    ] = None,
    corpus: Annotated[Path | None, Option(metavar="DIR", help="Use this corpus's test sets.")] = None,
    statements: Annotated[Path | None, Option(metavar="FILE", help="Score your own statements.")] = None,
    step: Annotated[list[int] | None, Option(help="Repeatable; by default all snapshots.")] = None,
    revision: Annotated[
        list[str] | None, Option(help="Such as step1000, or main=143000 to state its step. Repeatable.")
    ] = None,
    per_token: Annotated[bool, Option("--per-token", help="Save per-example and per-token losses.")] = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    tokenizer: Annotated[str | None, Option(help="A model or a folder to take the tokenizer from.")] = None,
    settings: CodeAgain = None,
) -> None:
    """Evaluate a run's snapshots or a Hugging Face model.

    What is already scored in the folder is skipped.
    """
    from folscope.api import commands

    commands.score(
        model,
        out,
        probe or (),
        corpus=corpus,
        statements=statements,
        steps=step or (),
        revisions=revision or (),
        per_token=per_token,
        tokenizer=tokenizer,
        settings=settings or (),
        device=device,
    )
    print(out)


def watch(folder: Folder, port: Port = 0) -> None:
    """Serve the live page of a run or a sweep, on this machine only.

    The address holds a random token, without which nothing is served.
    """
    from folscope.api import watching

    with watching.watch(folder, port) as watcher:
        print(watcher.url, flush=True)
        say("Open that address in a browser. Ctrl-C stops the server, and does not affect training.")
        try:
            code = watcher.wait()
        except KeyboardInterrupt:
            return
    raise Exit(1 if code else 0)


def metrics(folder: Folder) -> None:
    """Print a run's records as one long CSV table."""
    from folscope.store.records import write_csv
    from folscope.store.run_folder import RunFolder

    write_csv(RunFolder(folder).metrics(), sys.stdout)


def phases(sources: Sources, step_column: StepColumn = None, pattern: Pattern = None, as_json: AsJson = False) -> None:
    """Detect phase transitions in runs or in any tool's logs."""
    import joblib

    from folscope.analysis.curves import detect_in_parallel, transitions_as_json
    from folscope.analysis.detector.points import FEWEST_POINTS
    from folscope.analysis.logs.grouping import seeds_among
    from folscope.analysis.logs.opening import is_folscopes, runs_in
    from folscope.data.worker_pool import pool
    from folscope.report import transition_listing

    runs = runs_in(sources, step_column, pattern)
    curves = {
        f"{path}: {curve.name}" if len(runs) > 1 else curve.name: curve
        for path, run in runs.items()
        for curve in run.analysed
    }
    workers = max(1, min(joblib.cpu_count(), len(curves) // _CURVES_FOR_A_WORKER))
    detect_in_parallel(list(curves.values()), pool(workers), with_sensitivity=not as_json)
    short = [name for name, curve in curves.items() if curve.transitions is None]
    if short:
        more = f" and {len(short) - 5:,} more" if len(short) > 5 else ""
        say(f"Too few points (the detector needs {FEWEST_POINTS} after step 0): {', '.join(short[:5])}{more}")
    if as_json:
        return print_json(transitions_as_json(curves))
    for name, curve in curves.items():
        sys.stdout.writelines(transition_listing.of_curve(name, curve))
    if len(runs) > 1 and not any(map(is_folscopes, sources)):
        groups, reasons = seeds_among(runs)
        for reason in reasons:
            say(reason)
        for seeds in groups:
            if len(groups) > 1 and len(seeds) > 1:
                print(f"Seeds {', '.join(seeds)}")
            sys.stdout.writelines(transition_listing.across_seeds(list(seeds.values())))


def plot(
    sources: Sources,
    out: Annotated[Path, Option(metavar="FILE", help="A .pdf, .svg or .png file.")],
    curve: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="As `folscope phases` names it. Repeatable. With none, a map, the ladders or pass@k."
        ),
    ] = None,
    first: Annotated[float | None, Option("--from", min=0, help="The first step (or token) to show.")] = None,
    last: Annotated[float | None, Option("--to", min=0, help="The last step (or token) to show.")] = None,
    x: Annotated[Literal["log", "linear"], Option(help="The axis of steps.")] = "log",
    y: Annotated[Literal["log", "linear"], Option(help="The axis of values.")] = "linear",
    against: Annotated[Literal["step", "tokens"], Option(help="What the x axis counts.")] = "step",
    arm: Annotated[list[str] | None, Option(metavar="NAME", help="Draw only this arm or log. Repeatable.")] = None,
    marks: Annotated[bool, Option(help="Mark the transitions.")] = True,
    label: Annotated[list[str] | None, Option(metavar="TEXT", help="Each line's legend entry. Repeatable.")] = None,
    width: Annotated[float | None, Option(min=1, max=100, help="In inches: 3.25, or 6.75 without --curve.")] = None,
    height: Annotated[float | None, Option(min=1, max=100, help="In inches.")] = None,
    y_label: Annotated[str | None, Option(help="In place of the curve's own.")] = None,
    step_column: StepColumn = None,
    pattern: Pattern = None,
) -> None:
    """Draw curves for a paper, with their transitions marked. Seeds, or several logs, become a band."""
    from folscope.analysis.logs.opening import arms_in
    from folscope.report.plot import View, chosen_arms, figure_of_curves, save_plot

    arms, notes = arms_in(sources, step_column, pattern)
    for note in notes:
        say(note)
    view = View(first, last, x, y, y_label, against, arm or (), marks, label or ())
    figure = figure_of_curves(arms, curve, view) if curve else None
    if not curve and view == View(arms=view.arms):
        from folscope.api.reporting import leading_figure

        figure = leading_figure(sources, chosen_arms(arms, view.arms))
    if figure is None:
        raise InputError(
            "Name a curve with --curve. (A map, ladders and pass@k need none, with only --out, --arm and a size.)"
        )
    save_plot(figure, out, width, height)
    print(out)


def report(
    sources: Sources,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="By default the run's folder, its comparison/ for several, or a log's NAME-report."),
    ] = None,
    study: Annotated[bool, Option("--claims", help="Test the study's thirteen claims.")] = False,
    claim: Annotated[
        list[str] | None, Option(metavar="FILE.py:function", help="Test your own claim. Repeatable.")
    ] = None,
    step_column: StepColumn = None,
    pattern: Pattern = None,
) -> None:
    """Write the HTML report of runs, sweeps or logs."""
    from folscope.api import reporting

    print(reporting.report(sources, out, study, reporting.users_claims(claim or ()), step_column, pattern))
