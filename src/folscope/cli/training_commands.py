"""The commands that train, train again to find a cause, or read a run's training."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from rich.filesize import decimal
from typer import Argument, Exit, Option

from folscope import deadline
from folscope.cli.options import (
    AsJson,
    CodeAgain,
    ConfigName,
    Folder,
    Jobs,
    Minutes,
    MovedCorpus,
    OnSlurm,
    Out,
    Port,
    Report,
    Settings,
    Snapshot,
    Watch,
    print_json,
)

Arms = Annotated[list[str] | None, Option("--arm", help="Only this arm, even if on_request. Repeatable.")]
Parent = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
_DATA = "A tag (depth=3-4), rule, rule family or source to ablate. Repeatable."


def run(
    config: ConfigName,
    out: Out,
    settings: Settings = None,
    corpus: Annotated[Path | None, Option(metavar="DIR", help="Reuse this corpus.")] = None,
    report: Report = True,
    minutes: Minutes = None,
    watch: Watch = False,
    port: Port = 0,
    job: Annotated[bool, Option("--job", hidden=True, help="A sweep has checked this corpus.")] = False,
) -> None:
    """Generate data, train, evaluate and write a report.

    Run again to resume. Presets include prover, laptop, smoke and paper.
    """
    with deadline.for_process(minutes):
        if job:
            from folscope.experiments.runs import run as running
            from folscope.experiments.runs.run_config import load

            running.run(load(config, settings or ()), out, corpus)
            return
        from folscope.api import commands

        commands.run(config, out, settings, corpus=corpus, report=report, watch=watch, port=port)
        _print_page(out, report)


def resume(
    folder: Folder,
    settings: Settings = None,
    corpus: MovedCorpus = None,
    jobs: Jobs = None,
    slurm: OnSlurm = False,
    report: Report = True,
    minutes: Minutes = None,
    watch: Watch = False,
    port: Port = 0,
) -> None:
    """Continue a run, sweep, branch, `why` or corpus from its stored config.

    Training passes a train.stop_at that it has already reached. Code that a folder names is never run, so give your
    task, probes, sources and claims again with --set.
    """
    with deadline.for_process(minutes):
        from folscope.api import commands

        done = commands.resume(
            folder, settings, corpus=corpus, jobs=jobs, slurm=slurm, report=report, watch=watch, port=port
        )
        if isinstance(done, Path):
            print(done)
        else:
            _print_page(folder, report)
        raise Exit(1 if getattr(done, "failures", None) else 0)


def _print_page(folder: Path, has_report: bool) -> None:
    """Print the report's path. Under torchrun, only the first process writes it."""
    if has_report and os.environ.get("RANK", "0") == "0":
        print(folder / "report.html")


def plan(config: ConfigName, settings: Settings = None, arms: Arms = None, as_json: AsJson = False) -> None:
    """Estimate the size, disk, memory and time of a run or a sweep."""
    from folscope.experiments.runs.run_config import is_sweep_table, load
    from folscope.experiments.sweeps.estimate import estimate, estimate_sweep
    from folscope.experiments.sweeps.sweep_config import load_sweep
    from folscope.store import config_files

    if arms or is_sweep_table(config_files.read(config, settings or ())):
        cost = estimate_sweep(load_sweep(config, settings or (), arms or ()))
    else:
        cost = estimate(load(config, settings or ()))
    if as_json:
        return print_json(cost)
    if "arms" in cost:
        for name, of_run in cost["arms"].items():
            print(f"The arm {name}, {of_run['runs']} × this:")
            _print_cost(of_run)
            print()
        if cost["seconds"] is not None:
            print(f"In all      {_duration(cost['seconds'])} of training, one run after another")
    else:
        _print_cost(cost)
    print("            This excludes data generation and probes, and the sampling of any attempts.")


def _print_cost(cost: dict[str, Any]) -> None:
    disk, speed = cost["disk_bytes"], cost["tokens_per_second"]
    parts = ", ".join(f"{name} {decimal(size)}" for name, size in disk.items() if size)
    print(f"Parameters  {cost['parameters']:,}")
    print(f"Tokens      {cost['tokens']:,} in {cost['steps']:,} steps")
    if cost["passes"] is not None:
        print(f"Passes      {cost['passes']:.2f} over a corpus of {cost['corpus_tokens']:,} tokens")
    print(f"Disk        {decimal(sum(disk.values()))} ({parts})")
    print(f"Memory      about {decimal(cost['memory_bytes'])} of tensors, at micro-batch {cost['micro_batch']}")
    if speed is None:
        return print(f"Time        not measured: {cost['unmeasured']}")
    duration = _duration(cost["seconds"])
    print(f"Time        {duration} of training, at a measured {speed:,.0f} tokens/s on one {cost['device']}")


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds > 7200 else f"{seconds / 60:,.1f} minutes"


def sweep(
    config: ConfigName,
    out: Out,
    settings: Settings = None,
    arms: Arms = None,
    jobs: Jobs = None,
    slurm: OnSlurm = False,
    report: Report = True,
    minutes: Minutes = None,
    watch: Watch = False,
    port: Port = 0,
) -> None:
    """Train several seeds of each arm or grid point, and compare them.

    Run again to resume. A single run's config, such as prover, gives three seeds.
    """
    with deadline.for_process(minutes):
        from folscope.api import commands

        done = commands.sweep(
            config, out, settings, arms=arms or (), jobs=jobs, slurm=slurm, report=report, watch=watch, port=port
        )
        _print_page(out, report)
        raise Exit(1 if done and done.failures else 0)


def ask(
    model: Annotated[str, Argument(help="A run's folder, or a Hugging Face model's name or folder.")],
    question: Annotated[
        str, Argument(help='Premises and ⊨, or a left side and ↔, as in "forall x Bird(x) |=". Or English.')
    ],
    step: Snapshot = None,
    notation: Annotated[
        Literal["plain", "study", "english"] | None, Option(help="Convert the question to this notation.")
    ] = None,
    settings: CodeAgain = None,
    as_json: AsJson = False,
) -> None:
    """Get a model's answer, and check a conclusion with the solver.

    The exit code is 1 unless the conclusion is valid. On your own task, it prints only the answer.
    """
    from folscope.logic import asking
    from folscope.store.config_files import users_code

    answer = asking.ask(model, question, step, notation, users_code(settings or ()))
    if as_json:
        print_json(answer._asdict())
    elif answer.verdict == asking.UNJUDGED:
        print(answer.conclusion)
    else:
        print(answer.prompt, answer.conclusion)
        kind = f" ({answer.kind})" if answer.kind in ("trivial", "wrong name", "wrong logic") else ""
        print(
            answer.verdict + kind + (f". Counter-example: {answer.counter_example}" if answer.counter_example else "")
        )
    raise Exit(0 if answer.verdict in ("valid", asking.UNJUDGED) else 1)


def seen(
    folder: Folder,
    step: Annotated[int, Option(help="The training step, from 1.")],
    corpus: MovedCorpus = None,
    as_json: AsJson = False,
) -> None:
    """Print the examples in one step's batch."""
    from folscope.experiments.runs import seen as seeing
    from folscope.store.run_folder import RunFolder

    for example in seeing.seen(RunFolder(folder), step, corpus):
        if as_json:
            print_json(example)
        else:
            text = example["text"] + (" [cut]" if example["cut"] else "")
            print(example["row"], example["rule"] or example["source"], text, sep="\t")


def export(folder: Folder, out: Out, step: Snapshot = None) -> None:
    """Save a snapshot as a Hugging Face model."""
    from folscope.experiments.runs import hf_export
    from folscope.store.run_folder import RunFolder

    hf_export.export(RunFolder(folder), step, out)
    print(out)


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
    with deadline.for_process(minutes):
        from folscope.api import commands

        commands.branch(run, at, out, without or (), settings or (), corpus, report)
        _print_page(out, report)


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
    with deadline.for_process(minutes):
        from folscope.api import commands
        from folscope.experiments.causes.inquiry import Inquiry
        from folscope.experiments.causes.planning import Request

        request = Request(curve, near, group or (), orders, at, until, probe)
        inquiry = Inquiry(run, request, out, settings or (), corpus)
        if dry_run:
            print(inquiry.cost(jobs, slurm))
            return
        found, answers = commands.why(inquiry, jobs, slurm)
        print(answers.transition)
        print("What changed:", answers.what)
        print("Where:", answers.where)
        print("From which data:", answers.data)
        print(found.page)
