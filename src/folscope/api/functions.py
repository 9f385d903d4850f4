"""The functions that start work, or open its results."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from folscope import deadline
from folscope.api.results import Code, Run, Sweep
from folscope.api.watching import watching
from folscope.errors import InputError

if TYPE_CHECKING:
    from folscope.experiments.runs.score import Statements


def run(
    config: str | Path,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    corpus: str | Path | None = None,
    report: bool = True,
    minutes: float | None = None,
    callback: Callable[[int, dict[str, float]], object] | None = None,
    watch: bool = False,
    port: int = 0,
) -> Run | None:
    """As `folscope run`: build a corpus, train, measure and report. The same call resumes.

    `config` is a preset's name or a TOML file, and `settings` go on top, as in {"train.steps": 40}. Where a config
    names a probe, a source or a claim, a setting may hold the function itself. With `minutes`, the call ends in that
    time, and returns None if the work is not finished.

    `callback(step, values)` gets every curve's values by name, as they are stored. A resumed run starts from step 0.
    With `watch`, a live page is served on `port` until the call ends.
    """
    from folscope.api import commands

    if callback is not None and not callable(callback):
        raise InputError(f"callback: {callback!r} is not a function. Give one that takes a step and a dict of values.")

    with deadline.within(minutes), watching(Path(out), watch, port):
        commands.run(
            config, Path(out), settings or {}, Path(corpus) if corpus else None, report, [callback] if callback else []
        )
        return Run(out)
    return None


def sweep(
    config: str | Path,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    arms: Sequence[str] = (),
    jobs: int | None = None,
    slurm: bool = False,
    report: bool = True,
    minutes: float | None = None,
    watch: bool = False,
    port: int = 0,
) -> Sweep | None:
    """As `folscope sweep`: seeds × arms, and one report. A run that fails is listed in the result's `failures`.

    With `minutes`, the call ends in that time, and returns None if the work is not finished.
    """
    from folscope.api import commands

    with deadline.within(minutes), watching(Path(out), watch, port):
        outcome = commands.sweep(config, Path(out), settings or {}, _listed(arms), jobs, slurm, report)
        if len(outcome.failures) >= outcome.runs:
            raise InputError(f"Every run failed. {outcome.failures[0]}")
        return Sweep(out, outcome.failures)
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
) -> Run:
    """As `folscope score`: probe a run's snapshots or a Hugging Face model, into a new folder."""
    from folscope.experiments.runs import score as scoring

    scoring.score(
        str(model),
        Path(out),
        _listed(probes),
        Path(corpus) if corpus else None,
        _read_statements(Path(statements)) if statements else None,
        steps,
        revisions,
        per_token,
        device,
        tokenizer,
        _listed(task),
    )
    return Run(out)


def _read_statements(path: Path) -> "Statements":
    from folscope.experiments.runs.score import Statements
    from folscope.study.corpus.study_exam import with_statements
    from folscope.study.testsets.outside import statements_set

    notes: list[str] = []
    test_set = statements_set(path, notes)
    return Statements(test_set, notes, lambda exam: with_statements(exam, test_set))


def open_run(folder: str | Path) -> Run:
    """The run, or the scores, in a folder."""
    return Run(folder)


def open_sweep(folder: str | Path) -> Sweep:
    """The sweep in a folder."""
    return Sweep(folder)


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) or callable(given) else list(given)
