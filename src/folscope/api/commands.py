"""A run, a sweep, a branch and a `why` from start to report, as both the command line and Python carry them out."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from folscope import deadline
from folscope.analysis.explanations import Explanation, explanation_in
from folscope.analysis.history import History
from folscope.api import reporting
from folscope.experiments.causes.branch_config import branch_request
from folscope.experiments.runs.idle_settings import refuse_idle_settings
from folscope.experiments.runs.run_config import load
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.progress import say
from folscope.report.transcripts import rule_names_of
from folscope.report.why_answers import Answers
from folscope.report.why_page import write_page
from folscope.store import config_files
from folscope.store.config_files import Settings, merged
from folscope.store.extensions import UserFunction
from folscope.store.first_format import dialect_of
from folscope.store.run_folder import RunFolder
from folscope.store.sweep_folder import is_sweep

if TYPE_CHECKING:
    from folscope.experiments.causes.planning import Request
    from folscope.experiments.runs.trackers import Callback


class SweepOutcome(NamedTuple):
    runs: int
    failures: list[str]
    report: Path | None


def run(
    source: str | Path,
    out: Path,
    settings: Settings,
    corpus: Path | None,
    with_report: bool,
    callbacks: Sequence["Callback"] = (),
    is_job: bool = False,
) -> Path | None:
    """Returns the report's path, in the one process that writes it."""
    dialect = dialect_of(out)
    config = load(source, settings, dialect)
    claims = reporting.users_claims(config.claims)
    from folscope.experiments.runs import run as running  # after the config is checked, since torch is slow to load

    asked = None if is_job else config_files.read(source, settings, dialect, with_presets=False)
    if running.run(config, out, corpus, asked, callbacks):
        return _conclude(out, claims, with_report)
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
    plan = load_sweep(source, settings, arms, dialect_of(out))
    claims = reporting.users_claims(plan.claims)
    if not is_sweep(out):
        asked = config_files.read(source, settings, with_presets=False)
        refuse_idle_settings([run.config for run in plan.runs], merged(asked, asked.get("grid", {})))
        for arm, own in asked.get("arms", {}).items():
            refuse_idle_settings([run.config for run in plan.runs if run.arm == arm], own)
    from folscope.experiments.sweeps import sweep as sweeping

    failures = sweeping.sweep(plan, out, jobs, on_slurm)
    runs = sum(run.wanted for run in plan.runs)
    return SweepOutcome(runs, failures, _conclude(out, claims, with_report) if len(failures) < runs else None)


def branch(
    parent: Path, at: int, out: Path, without: Sequence[str], settings: Settings, corpus: Path | None, with_report: bool
) -> Path | None:
    """Returns the report's path, in the one process that writes it."""
    folder = RunFolder(parent)
    request = branch_request(folder, at, list(dict.fromkeys(without)), settings, dialect_of(out))
    claims = reporting.users_claims(request.config.claims)
    from folscope.experiments.causes import branching

    if branching.branch(folder, request, out, corpus):
        return _conclude(out, claims, with_report)
    return None


def why(
    run_folder: Path,
    request: "Request",
    out: Path,
    settings: Settings,
    corpus: Path | None,
    jobs: int | None,
    on_slurm: bool,
    dry_run: bool = False,
) -> tuple[Explanation, Answers] | None:
    """The cost is said first. A dry run ends there."""
    from folscope.experiments.causes.inquiry import Inquiry

    history = History.read(run_folder)
    inquiry = Inquiry(history, request, out, settings, corpus)
    cost = inquiry.cost(jobs, on_slurm)
    if dry_run:
        print(cost)
        return None
    say(cost)
    inquiry.carry_out(jobs, on_slurm)
    deadline.reached("The trials have finished, and the report is not written yet.")
    found = explanation_in(inquiry.folder, inquiry.info)
    return found, write_page(
        history.name, inquiry.curve_probe.curve, inquiry.info, found, rule_names_of(history.info.identity["task"])
    )


def _conclude(out: Path, claims: Sequence[UserFunction], with_report: bool) -> Path | None:
    deadline.reached("Training has finished, and the report is not written yet.")
    return reporting.conclude(out, claims, with_report)
