"""A trial: a branch that keeps nothing but one curve, and stops once that has passed the transition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from folscope import deadline
from folscope.analysis.arrivals import has_arrived
from folscope.analysis.history import History
from folscope.errors import Diverged
from folscope.experiments.causes.curve_probe import CurveProbe
from folscope.experiments.runs import replay
from folscope.experiments.runs.seen import batches_of
from folscope.progress import track
from folscope.store.extensions import UsersCode
from folscope.store.files import is_readable_json, read_array, write_json
from folscope.store.run_folder import RunFolder
from folscope.store.why_folder import Trace, Trial, WhyFolder
from folscope.training import checkpoints
from folscope.training.changes import Change
from folscope.training.hyperparameters import TrainConfig
from folscope.training.loop import train
from folscope.training.world import World, device_for


@dataclass(frozen=True)
class TrialJob:
    """All that a process needs to carry out trials."""

    run: Path
    corpus: Path
    out: Path
    training: TrainConfig
    users_probe: Any
    code: UsersCode


def carry_out(job: TrialJob, trials: Sequence[Trial]) -> None:
    """Run trials that other processes may share. Each takes what is free, and then waits for the rest to end."""
    runner = _TrialRunner(job)
    folder = runner.folder
    total = len(runner.info.trials)
    for blocking in (False, True):
        for trial in trials if blocking else track(trials, "Trials", len(trials)):
            path = folder.trace_file(trial)
            path.parent.mkdir(exist_ok=True)
            try:
                with FileLock(path.with_suffix(".lock"), blocking=blocking):
                    if not is_readable_json(path):
                        done = total - len(folder.waiting(runner.info))
                        deadline.reached(f"{done:,} of {total:,} trials have finished. Each must fit in one call.")
                        write_json(path, runner.trace(trial).model_dump())
            except Timeout:
                continue


class _TrialRunner:
    def __init__(self, job: TrialJob) -> None:
        self.folder = WhyFolder(job.out)
        self.info = self.folder.info()
        self.run = RunFolder(job.run, code=job.code)
        self.corpus = self.run.corpus(job.corpus)
        history = History.read(job.run)
        self.curve_probe = CurveProbe(history, self.corpus, self.info.question.curve, job.users_probe, job.code)
        self.training = job.training.model_copy(update={"stop_at": self.info.question.until})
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
                    value = self.curve_probe(state.model, state.step)
                    values[state.step] = value if math.isfinite(value) else None
                    if has_arrived(pd.Series(values, dtype=float), question.level, question.sign):
                        break
        except Diverged:
            return Trace(values=values, diverged=True)
        return Trace(values=values)
