"""The commands that train again with a change, to find what causes what."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from folscope.cli.options import Jobs, Minutes, MovedCorpus, OnSlurm, Out, Report, Settings

Parent = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
_DATA = "A tag (depth=3-4), rule, rule family or source to ablate. Repeatable."


def branch(
    run: Parent,
    at: Annotated[int, Option(metavar="STEP", help="The last step shared with the parent.")],
    out: Out,
    without: Annotated[list[str] | None, Option(metavar="DATA", help=_DATA)] = None,
    settings: Settings = None,
    corpus: MovedCorpus = None,
    report: Report = True,
    minutes: Minutes = None,
) -> None:
    """Retrain from any step, with data ablated or settings changed.

    All other data keeps its place in the parent's order. Run again to resume.
    """
    from folscope import deadline

    with deadline.for_process(minutes):
        from folscope.api import commands

        if page := commands.branch(run, at, out, without or (), settings or (), corpus, report):
            print(page)


def why(
    run: Parent,
    curve: Annotated[str, Option(metavar="NAME", help="As `folscope phases` names it.")],
    out: Out,
    near: Annotated[
        float | None, Option(metavar="STEP", help="Pick the transition near this step, not the largest.")
    ] = None,
    group: Annotated[list[str] | None, Option(metavar="DATA", help=_DATA)] = None,
    orders: Annotated[int, Option(help="Data orders per group.")] = 5,
    at: Annotated[
        int | None, Option(metavar="STEP", help="Where to branch; by default half-way to the transition.")
    ] = None,
    until: Annotated[int | None, Option(metavar="STEP", help="Stop each trial by this step.")] = None,
    probe: Annotated[
        str | None, Option(metavar="FILE.py:function", help="Required for a custom probe's curve.")
    ] = None,
    settings: Settings = None,
    corpus: MovedCorpus = None,
    jobs: Jobs = None,
    slurm: OnSlurm = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the cost.")] = False,
    minutes: Minutes = None,
) -> None:
    """Explain a transition: what changed, where in the model, and from which data.

    It retrains without each group of data. Run again to resume, or to add groups or orders.
    """
    from folscope import deadline

    with deadline.for_process(minutes):
        from folscope.api import commands
        from folscope.experiments.causes.planning import Request

        request = Request(curve, near, group or (), orders, at, until, probe)
        answered = commands.why(run, request, out, settings or (), corpus, jobs, slurm, dry_run)
    if answered:
        found, answers = answered
        print(answers.transition)
        print("What changed:", answers.what)
        print("Where:", answers.where)
        print("From which data:", answers.data)
        print(found.page)
