"""The commands that train again with a change, to find what causes what."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from folscope.cli.options import Jobs, Minutes, MovedCorpus, Out, Report, Settings

Parent = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
_DATA = "A rule (MT), a family of rules (inference), a source, or a range (depth=3-4). Repeatable."


def branch(
    run: Parent,
    at: Annotated[int, Option(metavar="STEP", help="The last step that is as in the parent.")],
    out: Out,
    without: Annotated[list[str] | None, Option(metavar="DATA", help=_DATA)] = None,
    settings: Settings = None,
    corpus: MovedCorpus = None,
    report: Report = True,
    minutes: Minutes = None,
) -> None:
    """Train on from any step of a run, without some data or with other settings.

    All other data comes at the same step as in the parent. The same command resumes.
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
    near: Annotated[float | None, Option(metavar="STEP", help="Which transition. By default the largest.")] = None,
    group: Annotated[
        list[str] | None, Option(metavar="DATA", help=f"{_DATA} By default each family and each further source.")
    ] = None,
    orders: Annotated[int, Option(help="How many orders of the later data to try.")] = 5,
    at: Annotated[int | None, Option(metavar="STEP", help="Where to branch. By default half-way to it.")] = None,
    until: Annotated[int | None, Option(metavar="STEP", help="Where a branch gives up.")] = None,
    probe: Annotated[str | None, Option(metavar="FILE.py:function", help="For a curve of your own probe.")] = None,
    settings: Settings = None,
    corpus: MovedCorpus = None,
    jobs: Jobs = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the branches to Slurm, and wait for them.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only state the cost.")] = False,
    minutes: Minutes = None,
) -> None:
    """Say what changed in a transition, where in the model, and from which data.

    It trains again without each group of data. The same command resumes, and may add groups or orders.
    """
    from folscope import deadline

    with deadline.for_process(minutes):
        from folscope.api import commands
        from folscope.causes.planning import Request

        request = Request(curve, near, group or (), orders, at, until, probe)
        answered = commands.why(run, request, out, settings or (), corpus, jobs, slurm, dry_run)
    if answered:
        found, answers = answered
        print(answers.transition)
        print("What changed:", answers.what)
        print("Where:", answers.where)
        print("From which data:", answers.data)
        print(found.page)
