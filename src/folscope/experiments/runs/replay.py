"""A run's state at any step, trained again from the nearest stored one."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import torch
from torch import nn

from folscope import deadline
from folscope.errors import InputError
from folscope.experiments.runs.ancestors import ancestor_of
from folscope.experiments.runs.measuring import model_at
from folscope.experiments.runs.seen import batches_of
from folscope.model.architecture import ModelConfig
from folscope.model.models import initialised
from folscope.progress import Bar, say
from folscope.store.corpus_folder import Corpus
from folscope.store.run_folder import RunFolder
from folscope.training import checkpoints
from folscope.training.hyperparameters import TrainConfig
from folscope.training.loop import TrainState, first_state, train
from folscope.training.world import World

_ROUNDING = 0.05  # nats: more than another precision or processor can change the loss of one batch, from equal weights


def training_of(run: RunFolder, machine: Mapping[str, Any]) -> TrainConfig:
    """Return a run's own training settings, on the device that is at hand now, and with no early stop."""
    here = {key: machine[key] for key in ("device", "micro_batch", "backend", "compile") if key in machine}
    return TrainConfig.model_validate(run.trained.config.train.model_dump() | here | {"stop_at": None})


def require_step(run: RunFolder, step: int, option: str) -> None:
    """Refuse a step that the run cannot replay. The error names `option`."""
    lineage = run.trained.lineage
    run.require_records()
    reached = max(run.training_records()["step"].to_pylist(), default=0)
    if not 0 <= step <= reached:
        raise InputError(f"{option} {step}: {run.path} has reached step {reached:,}.")
    if lineage and step < lineage.step:
        raise InputError(f"{option} {step}: {run.path} is a branch from step {lineage.step:,}. Use its parent.")


def start_of(branch: RunFolder) -> Path:
    """Return the checkpoint that a branch began from."""
    assert branch.trained.lineage is not None
    if start := checkpoints.nearest(branch.start, branch.trained.lineage.step):
        return start
    raise InputError(f"{branch.start}: the branch's first state is missing or damaged. Branch again, in a new folder.")


def stored_state(run: RunFolder, corpus: Corpus, config: TrainConfig, world: World, path: Path | None) -> TrainState:
    """Return the state in a checkpoint, or without one the state of step 0."""
    if path is None and 0 in run.snapshots():  # another version of PyTorch may draw other weights from the seed
        model = model_at(run, 0, world.device)
    else:
        model = first_model(run, corpus, config, inherits=path is None)
    state = first_state(model.to(world.device), config)
    return checkpoints.restored(state, path) if path else state


def first_model(run: RunFolder, corpus: Corpus, config: TrainConfig, inherits: bool) -> nn.Module:
    """Build a run's model with its initial weights. Those of `train.init` are read only if it `inherits` them."""
    stored = ModelConfig(**run.trained.config.model.model_dump()).with_code(run.code.model, run.path)
    model = initialised(stored.with_vocabulary(corpus.manifest["vocabulary"]), config.weights_seed or 0)
    if config.init and inherits:
        ancestor = ancestor_of(config.init)
        if ancestor.checksum != run.info.identity["train"]["init"]:
            raise InputError(f"train.init: {config.init} no longer has the weights that {run.path} began with.")
        ancestor.start(model, run.code.model)
    return model


def nearest_checkpoint(run: RunFolder, step: int) -> Path | None:
    """Return the latest checkpoint up to a step, or None if replaying must start from step 0."""
    return checkpoints.nearest(run.checkpoints, step) or (start_of(run) if run.trained.lineage else None)


def replay(
    run: RunFolder, corpus: Corpus, steps: Collection[int], config: TrainConfig, world: World, notes: list[str]
) -> Iterator[TrainState]:
    """Yield the state at each of the steps, in order. Each loss on the way is compared with the recorded one."""
    start = stored_state(run, corpus, config, world, nearest_checkpoint(run, min(steps)))
    records = run.training_records().to_pandas()
    recorded = records[records.metric == "loss"].set_index("step").value
    config = config.model_copy(update={"stop_at": max(steps)})
    worst = 0.0
    deadline.reached(f"Steps {start.step:,} to {max(steps):,} were being replayed, which must fit in one call.")
    with _threads_of(run), Bar("Replaying", max(steps), start.step, world.rank == 0) as bar:
        for state in train(start, batches_of(run, corpus), config, world):
            if state.measured and state.step in recorded:
                difference = abs(state.measured["loss"] - recorded[state.step])
                if difference > _ROUNDING and state.step == start.step + 1:
                    raise InputError(
                        f"{run.path}: step {state.step:,} does not reproduce: its loss is off by "
                        f"{difference:.2g} nats. The run's weights or sources have changed."
                    )
                worst = max(worst, difference)
            bar.update(state.step)
            if state.step in steps:
                yield state
    if worst and world.rank == 0:
        notes.append(
            f"Replaying {run.name} here gave losses that differ from its own by up to {worst:.1g} nats, as on "
            "another processor. So the state at the branching is near the parent's, and not the same."
        )
        say(notes[-1])


@contextmanager
def _threads_of(run: RunFolder) -> Iterator[None]:
    """Use as many threads as the run did, if there are cores for them, since their number decides the last bits."""
    own = torch.get_num_threads()
    theirs = run.trained.provenance[-1].get("threads", own) if run.trained.provenance else own
    torch.set_num_threads(theirs if theirs <= joblib.cpu_count() else own)
    try:
        yield
    finally:
        torch.set_num_threads(own)
