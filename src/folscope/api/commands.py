"""A run and a sweep from start to report, as both the command line and Python carry them out."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from folscope.api import reporting
from folscope.experiment import config_files
from folscope.experiment.config import load
from folscope.experiment.config_files import Settings
from folscope.experiment.sweep_config import load_sweep


class SweepOutcome(NamedTuple):
    runs: int
    failures: list[str]
    report: Path | None


def run(source: str | Path, out: Path, settings: Settings, corpus: Path | None, with_report: bool) -> Path | None:
    """Returns the report's path, in the one process that writes it."""
    config = load(source, settings)
    claims = reporting.users_claims(config.claims)
    from folscope.experiment import run as running  # after the config is checked, since torch is slow to load

    if running.run(config, out, corpus, asked=config_files.read(source, settings, with_presets=False)):
        return reporting.conclude(out, claims, with_report)
    return None


def sweep(
    source: str | Path,
    out: Path,
    settings: Settings,
    arms: Sequence[str],
    jobs: int | None,
    on_slurm: bool,
    with_report: bool,
) -> SweepOutcome:
    plan = load_sweep(source, settings, arms)
    claims = reporting.users_claims(plan.claims)
    from folscope.experiment import sweep as sweeping

    failures = sweeping.sweep(plan, out, jobs, on_slurm)
    runs = sum(run.wanted for run in plan.runs)
    return SweepOutcome(runs, failures, reporting.conclude(out, claims, with_report) if len(failures) < runs else None)
