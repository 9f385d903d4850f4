"""A trial: a branch that keeps nothing but one curve, and stops once that has passed the transition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from folscope.analysis.arrivals import has_arrived
from folscope.analysis.history import History
from folscope.errors import Diverged
from folscope.experiment import deadline, replay
from folscope.experiment.seen import batches_of
from folscope.experiment.why.gauge import Gauge
from folscope.probes import declared
from folscope.progress import track
from folscope.store.files import is_readable_json, read_array, write_json
from folscope.store.run_folder import RunFolder
from folscope.store.why_folder import Trace, Trial, WhyFolder
from folscope.training import checkpoints
from folscope.training.changes import Change
from folscope.training.hyperparameters import TrainConfig
from folscope.training.loop import train
from folscope.training.world import World, device_for


@dataclass(frozen=True)
class Errand:
    """All that a process needs to carry out trials."""

    run: Path
    corpus: Path
    out: Path
    training: TrainConfig
    users_probe: Any
    tasks: Sequence[Any]


def carry_out(errand: Errand, trials: Sequence[Trial]) -> None:
    """Several processes may be given the same trials. Each takes what is free, and then sees the rest ended."""
    bench = _Bench(errand)
    folder = bench.folder
    total = len(bench.info.trials)
    for blocking in (False, True):
        for trial in trials if blocking else track(trials, "Trials", len(trials)):
            path = folder.trace_file(trial)
            path.parent.mkdir(exist_ok=True)
            try:
                with FileLock(path.with_suffix(".lock"), blocking=blocking):
                    if not is_readable_json(path):
                        done = total - len(folder.waiting(bench.info))
                        deadline.reached(f"{done:,} of {total:,} trials have finished. Each must fit in one call.")
                        write_json(path, bench.trace(trial).model_dump())
            except Timeout:
                continue


class _Bench:
    def __init__(self, errand: Errand) -> None:
        self.folder = WhyFolder(errand.out)
        self.info = self.folder.info()
        self.run = RunFolder(errand.run)
        self.corpus = self.run.corpus(errand.corpus)
        history = History.read(errand.run, declared.built_in)
        self.gauge = Gauge(history, self.corpus, self.info.question.curve, errand.users_probe, errand.tasks)
        self.training = errand.training.model_copy(update={"stop_at": self.info.question.until})
        self.world = World(device_for(self.training.device))
        self.start = checkpoints.nearest(self.folder.start, self.info.question.at)

    def trace(self, trial: Trial) -> Trace:
        question, group = self.info.question, trial.group
        change = Change(
            after=question.at,
            curriculum=group.curriculum,
            ratios=read_array(self.folder.ratios_file(group)) if group.has_ratios else None,
            order_seed=(self.training.order_seed or 0) + trial.order,
            placebo=trial.placebo,
        )
        start = replay.stored_state(self.run, self.corpus, self.training, self.world, self.start)
        values: dict[int, float | None] = {}
        try:
            for state in train(start, batches_of(self.run, self.corpus, change), self.training, self.world):
                if (state.step - question.at) % question.every == 0 or state.step == question.until:
                    value = self.gauge(state.model, state.step)
                    values[state.step] = value if math.isfinite(value) else None
                    if has_arrived(pd.Series(values, dtype=float), question.level, question.sign):
                        break
        except Diverged:
            return Trace(values=values, diverged=True)
        return Trace(values=values)
