"""Which transition is asked about, which data is left out, and what that will cost."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import nn

from folscope.analysis.arrivals import LASTING, target_of
from folscope.analysis.history import History
from folscope.data.corpus_kinds import kind_of_corpus
from folscope.errors import InputError
from folscope.experiments.causes.ablated_data import Data
from folscope.experiments.causes.curve_probe import CurveProbe
from folscope.experiments.runs import replay
from folscope.experiments.runs.seen import changes_of
from folscope.experiments.sweeps.sweep_config import Slurm
from folscope.model.models import device_of
from folscope.model.parts import components
from folscope.store.corpus_folder import Corpus
from folscope.store.extensions import UsersCode
from folscope.store.run_folder import RunFolder
from folscope.store.sections import Count, Section
from folscope.store.why_folder import Group, Question
from folscope.training import checkpoints
from folscope.training.hyperparameters import CORPUS
from folscope.training.plan import stretch_of

_POINTS = 25  # between the branching and the transition
_PATIENCE = 3  # times as long as the run itself took from there
_MOST_GROUPS, _MOST_ORDERS = 1000, 1000


@dataclass(frozen=True)
class Request:
    """The options of `folscope why` that decide what is asked."""

    curve: str
    near: float | None = None
    groups: Sequence[str] = ()
    orders: int = 5
    at: int | None = None
    until: int | None = None
    probe: Any = None

    def __post_init__(self) -> None:
        if not 2 <= self.orders <= _MOST_ORDERS or len(self.groups) > _MOST_GROUPS:
            raise InputError(f"Give from 2 to {_MOST_ORDERS:,} orders, and at most {_MOST_GROUPS:,} groups.")
        if self.near is not None and not 0 <= self.near < math.inf:
            raise InputError(f"--near {self.near}: give a step.")


class _Training(Section):
    device: Literal["auto", "cpu", "cuda"] | None = None
    micro_batch: Count | None = None
    compile: bool | None = None


class Machines(UsersCode):
    """The settings that `why` takes. They decide no answer."""

    train: _Training = _Training()
    slurm: Slurm = Slurm()


def question_of(run: History, curve_probe: CurveProbe, request: Request) -> Question:
    """Find the transition in question. Trials branch half-way to it, since data acts before the curve shows it."""
    assert run.folder is not None
    target, origin = target_of(curve_probe.curve, request.near), run.info.origin
    earliest = run.lineage.step if run.lineage else 0
    if target.step <= earliest:
        raise InputError(f"The transition comes before this branch began, at step {earliest:,}. Ask its parent.")
    half_way = (target.step + origin) / 2 if target.step > origin else target.step / 2
    at = max(earliest, math.floor(half_way)) if request.at is None else request.at
    replay.require_step(run.folder, at, "--at")
    if at >= target.step:
        raise InputError(f"--at {at}: choose a step before the transition, which comes at {target.step:,.0f}.")
    usual = min(run.config.train.steps, at + math.ceil(_PATIENCE * (target.step - at)) + LASTING)
    until = usual if request.until is None else request.until
    if not target.step <= until <= run.config.train.steps:
        raise InputError(
            f"--until {until}: choose a step from {math.ceil(target.step):,} to {run.config.train.steps:,}."
        )
    return Question(
        run=run.info.identity,
        curve=request.curve,
        probe_code=curve_probe.probe.code,
        detected=target.detected,
        step=round(target.step, 1),
        level=float(f"{target.level:.4g}"),  # so that the last bits of a fit do not make it another question
        change=float(f"{target.change:.4g}"),
        before=max(earliest, math.floor(max(target.start, half_way))),
        after=min(run.last_step, math.ceil(target.end)),
        at=at,
        until=until,
        every=max(1, round((target.step - at) / _POINTS)),
    )


def groups_of(
    run: RunFolder, corpus: Corpus, question: Question, names: Sequence[str]
) -> list[tuple[Group, np.ndarray | None]]:
    """Return the groups to leave out, with their ratios: by default a tag's values, and the other sources."""
    schemas = kind_of_corpus(corpus).groups(corpus)
    curriculum = stretch_of(run.trained.curriculum, question.at, question.until)
    data = Data(schemas, {CORPUS: corpus.stream} | run.streams(corpus), curriculum, changes_of(run), run.trained.config)
    defaults = [*schemas.defaults(), *(source for source in data.sources if source != CORPUS)]
    groups = []
    for name in {name.lower(): name for name in names or defaults}.values():
        omission = data.without([name], "--group")
        if omission.share:
            has_ratios = omission.ratios is not None
            group = Group(name=name, share=omission.share, curriculum=omission.curriculum, has_ratios=has_ratios)
            groups.append((group, omission.ratios))
        elif names:
            raise InputError(f"--group {name}: from step {question.at:,} to {question.until:,}, none of it is trained.")
    return groups


def cost(
    run: History, curve_probe: CurveProbe, model: nn.Module, question: Question, trials: int, replays: bool, jobs: int
) -> str:
    """Estimate the time from the run's recorded speed and one measurement here, for jobs of one thread each."""
    assert run.folder is not None
    curve_probe(model, question.after)  # the first one also prepares the test set
    began = time.perf_counter()
    curve_probe(model, question.after)
    a_measurement = time.perf_counter() - began
    a_step = (run.info.tokens_per_step or 0) / run.curve("train/tokens_per_second").values.median()
    made_with = run.folder.trained.provenance[-1]
    threads = made_with.get("threads", 1) if device_of(model).type == "cpu" and jobs > 1 else 1
    a_trials_step = a_step * threads * made_with.get("processes", 1) + a_measurement / question.every

    fixed = 0.0
    if replays:
        checkpoint = replay.nearest_checkpoint(run.folder, min(question.at, question.before))
        replayed = question.after - (checkpoints.step_of(checkpoint) if checkpoint else 0)
        fixed = replayed * a_step + 2 * len(list(components(model))) * a_measurement
    most = question.until - question.at
    likely = min(most, math.ceil(question.step) - question.at + LASTING * question.every)
    minutes = [(fixed + math.ceil(trials / jobs) * steps * a_trials_step) / 60 for steps in (likely, most)]
    return (
        f"{trials:,} trials from step {question.at:,}, {jobs} at a time, of about {likely:,} steps each and at most "
        f"{most:,}. At the run's own speed that is about {minutes[0]:,.1f} minutes, and at most {minutes[1]:,.1f}."
    )
