"""The functions that start work and end with its report. The command line calls them too."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from folscope import deadline
from folscope.analysis.explanations import Explanation, explanation_in
from folscope.api import reporting
from folscope.api.results import Code, Run, Sweep, as_list
from folscope.api.watching import watching
from folscope.data import building
from folscope.errors import InputError, SweepFailed
from folscope.experiments.causes.branch_config import branch_request
from folscope.experiments.runs.run_config import load
from folscope.experiments.runs.stored_config import corpus_config, run_config
from folscope.experiments.runs.trackers import Callback
from folscope.experiments.sweeps.stored_plan import stored_plan
from folscope.experiments.sweeps.sweep_config import SweepPlan, load_sweep, refuse_idle_sweep_settings
from folscope.progress import say
from folscope.report.transcripts import rule_names_of
from folscope.report.why_answers import Answers
from folscope.report.why_page import write_page
from folscope.store import config_files
from folscope.store.config_files import Settings
from folscope.store.corpus_folder import MANIFEST, RECIPE
from folscope.store.extensions import UserFunction
from folscope.store.run_folder import RUN, RunFolder
from folscope.store.sweep_folder import SWEEP, is_sweep
from folscope.store.why_folder import WHY

if TYPE_CHECKING:  # whatever loads torch is imported only once a config has been checked
    from folscope.experiments.causes.inquiry import Inquiry
    from folscope.experiments.runs.score import Statements

# By the file that marks a folder: what it holds, and the options of `resume` that apply to it.
_RESUMABLE = {
    RUN: ("a run", {"corpus", "callback", "watch"}),
    SWEEP: ("a sweep", {"jobs", "slurm", "watch"}),
    WHY: ("a `why`", {"corpus", "jobs", "slurm"}),
    RECIPE: ("a corpus", set()),
    MANIFEST: ("a corpus", set()),
}


def run(
    config: str | Path,
    out: str | Path,
    settings: Settings | None = None,
    *,
    corpus: str | Path | None = None,
    report: bool = True,
    minutes: float | None = None,
    callback: Callback | None = None,
    watch: bool = False,
    port: int = 0,
) -> Run | None:
    """Build a corpus, train, measure and report, as `folscope run` does. The same call resumes.

    `config` is a preset's name or a TOML file, and `settings` go on top, as in {"train.steps": 40}. Where a config
    names a probe, a source or a claim, a setting may hold the function itself. With `minutes`, the call ends in that
    time, and returns None if the work is not finished.

    `callback(step, values)` gets every curve's values by name, as they are stored. A resumed run starts from step 0.
    With `watch`, a live page is served on `port` until the call ends.
    """
    out, callbacks = Path(out), _callbacks(callback)
    with deadline.within(minutes), watching(out, watch, port):
        loaded = load(config, settings or ())
        asked = config_files.read(config, settings or (), with_presets=False)
        claims = reporting.users_claims(loaded.claims)
        from folscope.experiments.runs import run as running

        if running.run(loaded, out, _path(corpus), asked, callbacks):
            _conclude(out, claims, report)
        return Run(out, loaded.code)
    return None


def sweep(
    config: str | Path,
    out: str | Path,
    settings: Settings | None = None,
    *,
    arms: Sequence[str] = (),
    jobs: int | None = None,
    slurm: bool = False,
    report: bool = True,
    minutes: float | None = None,
    watch: bool = False,
    port: int = 0,
) -> Sweep | None:
    """Train several seeds of each arm and write one report, as `folscope sweep` does.

    A run that fails is listed in the result's `failures`. With `minutes`, the call ends in that time, and returns
    None if the work is not finished.
    """
    out = Path(out)
    with deadline.within(minutes), watching(out, watch, port):
        plan = load_sweep(config, settings or (), as_list(arms))
        if not is_sweep(out):
            refuse_idle_sweep_settings(plan, config_files.read(config, settings or (), with_presets=False))
        return _carry_out_sweep(plan, out, jobs, slurm, report)
    return None


def resume(
    folder: str | Path,
    settings: Settings | None = None,
    *,
    corpus: str | Path | None = None,
    jobs: int | None = None,
    slurm: bool = False,
    report: bool = True,
    minutes: float | None = None,
    callback: Callback | None = None,
    watch: bool = False,
    port: int = 0,
) -> Run | Sweep | Explanation | Path | None:
    """Continue a run, branch, sweep, `why` or corpus from its stored config, as `folscope resume` does.

    Training passes a `train.stop_at` that it has already reached. Code that a folder names is never run, so give your
    task, probes, sources and claims again in `settings`. `corpus` is where a run's corpus has moved to, and the other
    options are those of `run` and `sweep`. The result is that of the call which began the work, or a corpus's path.
    """
    folder, callbacks = Path(folder), _callbacks(callback)
    marker = next((name for name in _RESUMABLE if (folder / name).is_file()), None)
    if marker is None:
        raise InputError(f"{folder}: there is nothing to resume: it has none of {', '.join(_RESUMABLE)}.")
    kind, applicable = _RESUMABLE[marker]
    for option, value in {"corpus": corpus, "jobs": jobs, "slurm": slurm, "callback": callback, "watch": watch}.items():
        if value and option not in applicable:
            raise InputError(f"{folder}: holds {kind}, on which the option {option} has no effect. Remove it.")

    asked = config_files.settings_table(settings or ())
    with deadline.within(minutes), watching(folder, watch, port):
        if marker == RUN:
            return _resume_run(folder, asked, _path(corpus), callbacks, report)
        if marker == SWEEP:
            return _carry_out_sweep(stored_plan(folder, asked), folder, jobs, slurm, report)
        if marker == WHY:
            from folscope.experiments.causes.inquiry import stored_inquiry

            return why(stored_inquiry(folder, asked, _path(corpus)), jobs, slurm)[0]
        return building.build(corpus_config(folder, asked).recipe(), folder).folder
    return None


def score(
    model: str | Path,
    out: str | Path,
    probes: Sequence[Code] = (),
    *,
    corpus: str | Path | None = None,
    statements: str | Path | None = None,
    steps: Sequence[int] = (),
    revisions: Sequence[str] = (),
    per_token: bool = False,
    tokenizer: str | None = None,
    task: Code | Sequence[Code] = (),
    device: str = "auto",
    settings: Settings = (),
) -> Run:
    """Probe a run's snapshots or a Hugging Face model into a new folder, as `folscope score` does."""
    from folscope.experiments.runs import score as scoring
    from folscope.experiments.runs.model_series import series_of

    code = config_files.users_code(settings)
    if task:
        code = code.model_copy(update={"task": tuple(as_list(task))})
    read = _read_statements(Path(statements)) if statements else None
    models = series_of(str(model), steps, revisions, tokenizer, code)
    scoring.score(models, Path(out), as_list(probes), _path(corpus), read, per_token, device, code.task)
    return Run(out)


def branch(
    parent: Path, at: int, out: Path, without: Sequence[str], settings: Settings, corpus: Path | None, report: bool
) -> Run:
    """Train a branch of a run, and write its report."""
    folder = RunFolder(parent)
    request = branch_request(folder, at, list(dict.fromkeys(without)), settings)
    claims = reporting.users_claims(request.config.claims)
    from folscope.experiments.causes import branching

    if branching.branch(folder, request, out, corpus):
        _conclude(out, claims, report)
    return Run(out, folder.code)


def why(inquiry: "Inquiry", jobs: int | None, slurm: bool) -> tuple[Explanation, Answers]:
    """Say what an inquiry will cost, carry it out, and write its page."""
    say(inquiry.cost(jobs, slurm))
    inquiry.carry_out(jobs, slurm)
    deadline.reached("The trials have finished, and the report is not written yet.")
    found = explanation_in(inquiry.folder, inquiry.info)
    rule_names = rule_names_of(inquiry.run.info.identity["task"])
    return found, write_page(inquiry.history.name, inquiry.curve_probe.curve, inquiry.info, found, rule_names)


def _resume_run(
    folder: Path, asked: config_files.Table, corpus: Path | None, callbacks: list[Callback], report: bool
) -> Run:
    config = run_config(folder, asked)
    claims = reporting.users_claims(config.claims)
    from folscope.experiments.runs import run as running

    if running.resume(config, folder, corpus, asked, callbacks):
        _conclude(folder, claims, report)
    return Run(folder, config.code)


def _carry_out_sweep(plan: SweepPlan, out: Path, jobs: int | None, slurm: bool, report: bool) -> Sweep:
    claims = reporting.users_claims(plan.claims)
    from folscope.experiments.sweeps import sweep as sweeping

    failures = sweeping.sweep(plan, out, jobs, slurm)
    runs = sum(run.wanted for run in plan.runs)
    if failures:
        say(f"{len(failures)} of {runs} runs failed. Run the command again to retry them.")
    if len(failures) >= runs:
        raise SweepFailed(f"Every run failed. {failures[0]}")
    _conclude(out, claims, report)
    return Sweep(out, failures, {run.arm: run.config.code for run in plan.runs})


def _read_statements(path: Path) -> "Statements":
    from folscope.experiments.runs.score import Statements
    from folscope.study.corpus.study_exam import with_statements
    from folscope.study.testsets.outside import statements_set

    notes: list[str] = []
    test_set = statements_set(path, notes)
    return Statements(test_set, notes, lambda exam: with_statements(exam, test_set))


def _conclude(out: Path, claims: Sequence[UserFunction], report: bool) -> None:
    deadline.reached("Training has finished, and the report is not written yet.")
    reporting.conclude(out, claims, report)


def _callbacks(callback: Callback | None) -> list[Callback]:
    if callback is not None and not callable(callback):
        raise InputError(f"callback: {callback!r} is not a function. Give one that takes a step and a dict of values.")
    return [callback] if callback else []


def _path(given: str | Path | None) -> Path | None:
    return Path(given) if given else None
