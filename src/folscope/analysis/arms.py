"""Runs grouped into arms: those whose configs differ only in their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from folscope.analysis.curves import Run
from folscope.errors import InputError
from folscope.settings import dotted
from folscope.store.files import read_marker
from folscope.store.run import RUN, SWEEP

_SEEDS = ("seed", "corpus.seed", "train.weights_seed", "train.order_seed")


@dataclass(frozen=True)
class Arm:
    name: str
    runs: list[Run]

    @property
    def settings(self) -> dict[str, Any]:
        return _settings(self.runs[0])

    def changes(self, main: "Arm") -> dict[str, Any]:
        own, other = self.settings, main.settings
        return {key: own.get(key) for key in own | other if own.get(key) != other.get(key)}


def _settings(run: Run) -> dict[str, Any]:
    return {key: value for key, value in dotted(run.info.get("identity", {})).items() if key not in _SEEDS}


def _seeds(run: Run) -> list[Any]:
    return [dotted(run.info["identity"]).get(key) for key in _SEEDS[1:]]


def read_arms(folders: Sequence[Path]) -> tuple[list[Arm], list[str]]:
    """The arms, the main one first, and notes on the runs that are missing or unfinished."""
    arms: list[Arm] = []
    loose: list[Arm] = []
    notes = []
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if (folder / SWEEP).exists():
            sweep = read_marker(folder / SWEEP, "sweep")
            notes += sweep["notes"]
            for name, own in sweep["arms"].items():
                runs = [Run.read(folder / path) for path in own if (folder / path / RUN).exists()]
                notes += [f"{path} has not started." for path in own if not (folder / path / RUN).exists()]
                arms.append(Arm(name, [run for run in runs if len(run.frame)]))
        else:
            run = Run.read(folder)
            alike = next((arm for arm in loose if "config" in run.info and arm.settings == _settings(run)), None)
            if alike and any(_seeds(other) == _seeds(run) for other in alike.runs):
                notes.append(f"{run.name} repeats another run, seeds and all, so it is left out.")
            elif alike:
                alike.runs.append(run)
            elif len(run.frame):
                loose.append(Arm(run.name, [run]))
    arms = [arm for arm in arms + loose if arm.runs]
    if not arms:
        raise InputError(f"{folders[0]}: nothing has been recorded yet.")
    names = [arm.name for arm in arms]
    arms = [Arm(f"{arm.name} ({n + 1})", arm.runs) if names.count(arm.name) > 1 else arm for n, arm in enumerate(arms)]
    for run in (run for arm in arms for run in arm.runs if "config" in run.info and not run.finished):
        notes.append(f"{run.name} has reached step {run.last_step:,} of {run.setting('train', 'steps'):,}.")
    furthest = [Arm(arm.name, _furthest(arm.runs)) for arm in arms]
    if any(len(own.runs) < len(arm.runs) for own, arm in zip(furthest, arms, strict=True)):
        notes.append("Of each arm, only the runs that have come furthest are used.")
    return furthest, notes


def _furthest(runs: list[Run]) -> list[Run]:
    """A mean over runs that stopped at different steps would be no step's value."""
    last = max(run.last_step for run in runs)
    return [run for run in runs if run.last_step == last]
