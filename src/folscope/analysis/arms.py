"""Runs grouped into arms: those whose configs differ only in their seeds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from folscope.analysis.curves import Curve
from folscope.analysis.history import History, Measurements
from folscope.errors import InputError
from folscope.store.run_folder import has_begun_training
from folscope.store.sections import dotted
from folscope.store.sweep_folder import is_sweep, read_sweep_info

_SEED_KEYS = ("corpus.seed", "problems.seed", "train.weights_seed", "train.order_seed")


@dataclass(frozen=True)
class Arm:
    """The seeds of one setting. `runs` have come equally far, and those in `stopped` diverged or are unfinished."""

    name: str
    runs: list[History]
    stopped: list[History] = field(default_factory=list)

    @property
    def first(self) -> History:
        return self.runs[0]

    @property
    def all_runs(self) -> list[History]:
        return [*self.runs, *self.stopped]

    @property
    def finished_runs(self) -> list[History]:
        return [run for run in self.runs if run.finished]

    @property
    def by_seed(self) -> dict[Hashable, History]:
        """All the runs, under the keys by which arms are paired. Runs that share a `seed` pair with none."""
        runs: dict[Hashable, History] = {run.seed: run for run in self.all_runs}
        if len(runs) == len(self.all_runs):
            return runs
        return {(self.name, place): run for place, run in enumerate(self.all_runs)}

    def changes(self, main: "Arm") -> dict[str, Any]:
        """Return the settings in which this arm differs from the main one."""
        here, there = _settings(self.first), _settings(main.first)
        return {key: here.get(key) for key in here | there if here.get(key) != there.get(key)}

    def curves(self, name: str) -> list[Curve]:
        """Return the curve of this name from each run that has it."""
        return [curve for run in self.runs if (curve := run.find(name))]

    def measurements(self, name: str) -> list[Measurements]:
        """Return the curve of this name as arrays, from each run that has values of it."""
        seeds = (run.index.read(run.catalogue.get(name)) for run in self.runs)
        return [seed for seed in seeds if len(seed.steps)]


def counter_of(arms: Sequence[Arm]) -> str:
    """Return what the curves are measured against. Another tool's log may count epochs."""
    return " or ".join(sorted({run.info.identity.get("counter", "step") for arm in arms for run in arm.runs}))


def _settings(run: History) -> dict[str, Any]:
    return {key: value for key, value in dotted(run.info.identity).items() if key not in ("seed", *_SEED_KEYS)}


def _seeds(run: History) -> list[Any]:
    return [dotted(run.info.identity).get(key) for key in _SEED_KEYS]


def read_arms(folders: Sequence[Path]) -> tuple[list[Arm], list[str]]:
    """Read runs and sweeps as arms, the main one first, with notes on the runs that are missing or unfinished."""
    notes: list[str] = []
    distinct = {folder.resolve(): folder for folder in folders}.values()
    arms = [arm for folder in distinct if is_sweep(folder) for arm in _of_sweep(folder, notes)]
    runs = [History.read(folder) for folder in distinct if not is_sweep(folder)]
    if len(distinct) == len(runs) == 1 and runs[0].lineage and runs[0].folder:  # a branch is shown with its parent
        if parent := runs[0].folder.parent():
            runs.append(History.read(parent.path))
        else:
            notes.append(f"The parent of {runs[0].name} is no longer at {runs[0].lineage.parent}, so it is not shown.")
    arms += _grouped(runs, notes)
    if not arms:
        raise InputError(f"{folders[0]}: nothing has been recorded yet.")

    notes += _where_they_stopped([run for arm in arms for run in arm.runs])
    names = [arm.name for arm in arms]
    arms = [
        _parted(f"{arm.name} ({number})" if names.count(arm.name) > 1 else arm.name, arm.runs)
        for number, arm in enumerate(arms, 1)
    ]
    for arm in (arm for arm in arms if arm.stopped):
        notes.append(
            f"The curves of {arm.name} show the {len(arm.runs)} of its {len(arm.all_runs)} seeds that came furthest. "
            "The others diverged or are unfinished, and count as censored in transitions and verdicts."
        )
    return arms, notes


def _where_they_stopped(runs: list[History]) -> list[str]:
    stopped: dict[str, list[str]] = {}
    for run in runs:
        if run.is_trained and run.last_step < run.config.train.steps:
            on_purpose = ", where train.stop_at ends it" if run.last_step == run.config.train.stop_at else ""
            stopped.setdefault(f"step {run.last_step:,} of {run.config.train.steps:,}{on_purpose}", []).append(run.name)
    if len(runs) > 1 and [len(names) for names in stopped.values()] == [len(runs)]:
        return [f"Every run has reached {place}." for place in stopped]
    return [f"{', '.join(names)} {'have' if names[1:] else 'has'} reached {place}." for place, names in stopped.items()]


def _of_sweep(folder: Path, notes: list[str]) -> list[Arm]:
    sweep = read_sweep_info(folder)
    notes += sweep.notes
    arms = []
    for name, paths in sweep.arms.items():
        started = [path for path in paths if has_begun_training(folder / path)]
        notes += [f"{path} has not started." for path in paths if path not in started]
        runs = [History.read(folder / path) for path in started]
        arms.append(Arm(name, [run for run in runs if len(run.frame)]))
    return [arm for arm in arms if arm.runs]


def _grouped(runs: list[History], notes: list[str]) -> list[Arm]:
    arms: list[Arm] = []
    for run in (run for run in runs if len(run.frame)):
        alike = next((arm for arm in arms if run.is_trained and _settings(arm.first) == _settings(run)), None)
        if alike is None:
            arms.append(Arm(run.name, [run]))
        elif any(_seeds(other) == _seeds(run) for other in alike.runs):
            notes.append(f"{run.name} repeats another run, seeds and all, so it is left out.")
        else:
            alike.runs.append(run)
    return arms


def _parted(name: str, runs: list[History]) -> Arm:
    """Set apart the runs that stopped early, since a mean over different last steps would be no step's value."""
    last = max(run.last_step for run in runs)
    return Arm(name, [run for run in runs if run.last_step == last], [run for run in runs if run.last_step < last])
