"""The commands that train, or read a run's training."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from folscope.cli.options import AsJson, ConfigName, Folder, Out, Settings, print_json

Report = Annotated[bool, Option(help="Write report.html at the end.")]


def run(
    config: ConfigName,
    out: Out,
    settings: Settings = None,
    corpus: Annotated[Path | None, Option(metavar="DIR", help="Use this corpus instead of building one.")] = None,
    report: Report = True,
) -> None:
    """Build a corpus, train, measure and report.

    The same command resumes. The presets are smoke, demo, paper and paper-primed.
    """
    from folscope.experiment.config import load, stated

    loaded = load(config, settings or ())
    from folscope.experiment import run as running

    if running.run(loaded, out, corpus, stated(config, settings or ())) and report:
        from folscope.report.page import write_report

        print(write_report([out]))


def plan(config: ConfigName, settings: Settings = None, as_json: AsJson = False) -> None:
    """Estimate a run's size, disk, memory and time."""
    from folscope.experiment.config import load
    from folscope.experiment.estimate import estimate

    found = estimate(load(config, settings or ()))
    if as_json:
        return print_json(found)
    disk, seconds, speed = found["disk_bytes"], found["seconds"], found["tokens_per_second"]
    parts = ", ".join(f"{name} {size / 1e9:,.2f}" for name, size in disk.items() if size)
    time = f"{seconds / 3600:,.1f} hours" if seconds > 7200 else f"{seconds / 60:,.1f} minutes"
    print(f"Parameters  {found['parameters']:,}")
    print(f"Tokens      {found['tokens']:,} in {found['steps']:,} steps")
    print(f"Passes      {found['passes']:.2f} over a corpus of {found['corpus_tokens']:,} tokens")
    print(f"Disk        {sum(disk.values()) / 1e9:,.2f} GB ({parts})")
    print(f"Memory      about {found['memory_bytes'] / 1e9:,.2f} GB of tensors, at micro-batch {found['micro_batch']}")
    print(f"Time        {time} of training, at a measured {speed:,.0f} tokens/s on one {found['device']}")
    print("            The corpus and the probes come on top.")


def sweep(
    config: ConfigName,
    out: Out,
    settings: Settings = None,
    jobs: Annotated[int | None, Option(min=1, help="Runs at once. By default one a GPU, or one a core.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the runs to Slurm, and wait for them.")] = False,
    report: Report = True,
) -> None:
    """Run seeds × arms, then one comparison report.

    The same command resumes. The presets are replicate and replicate-paper; any run's config gives three seeds.
    """
    from folscope.experiment.arms import load_sweep

    loaded = load_sweep(config, settings or ())
    from folscope.experiment import sweep as sweeping
    from folscope.progress import say

    failures = sweeping.sweep(loaded, out, jobs, slurm)
    if report and len(failures) < len(loaded.runs):
        from folscope.report.page import write_report

        print(write_report([out]))
    if failures:
        say(f"{len(failures)} of {len(loaded.runs)} runs failed. The same command tries them again.")
        raise Exit(1)


def seen(
    folder: Folder,
    step: Annotated[int, Option(help="The update, from 1.")],
    corpus: Annotated[Path | None, Option(metavar="DIR", help="The run's corpus, if it has moved.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the examples that one step saw."""
    from folscope.experiment import seen as seeing
    from folscope.store.run import RunFolder

    for example in seeing.seen(RunFolder(folder), step, corpus):
        if as_json:
            print_json(example)
        else:
            print(
                example["row"],
                example["rule"] or example["source"],
                example["text"] + " [cut]" * example["cut"],
                sep="\t",
            )


def export(
    folder: Folder, out: Out, step: Annotated[int | None, Option(help="The snapshot. By default the last.")] = None
) -> None:
    """Save a snapshot as a Hugging Face model."""
    from folscope.experiment import export as exporting
    from folscope.store.run import RunFolder

    exporting.export(RunFolder(folder), step, out)
    print(out)
