"""What a run would cost, before it starts."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from folscope.experiments.runs.preparation import disk_needed, memory_needed
from folscope.experiments.runs.run_config import Config
from folscope.experiments.sweeps.sweep_config import SweepPlan
from folscope.model.architecture import Architecture
from folscope.model.models import initialised, parameter_count
from folscope.store.shards import TokenStream, token_type, write_shard
from folscope.training import machine
from folscope.training.hyperparameters import CORPUS, TrainConfig
from folscope.training.loop import first_state, train
from folscope.training.packing import Batches
from folscope.training.plan import rows_used
from folscope.training.world import World, device_for

_SECONDS, _MOST_STEPS = 5, 50
_MICRO_BATCHES_ON_A_GPU = 4  # in a trial step, so that the optimiser takes its true small share


def estimate(config: Config) -> dict[str, Any]:
    """Return a run's size, disk, memory and measured speed, as `folscope plan --json` prints them."""
    recipe, training = config.recipe(), config.train
    model = config.model.with_vocabulary(recipe.vocabulary)
    world = World(device_for(training.device))
    machine.require_compiler(training, world.device)
    parameters = parameter_count(model)
    micro_batch = machine.micro_batch(model, training, world)
    memory, shortage = memory_needed(config, recipe.vocabulary, world)
    tokens = training.last_step * training.batch * model.context
    corpus_rows = rows_used(training.curriculum, training.batch, training.last_step)[CORPUS]
    fewest_parts = 2 if training.gradient_noise else 1
    trial_parts = _MICRO_BATCHES_ON_A_GPU if world.device.type == "cuda" else fewest_parts
    trial_rows = min(training.batch, trial_parts * micro_batch)
    speed = None if shortage else measured_speed(model, training, trial_rows, world)
    return {
        "parameters": parameters,
        "model": model.model_dump(),
        "steps": training.last_step,
        "tokens": tokens,
        "corpus_tokens": recipe.tokens or None,
        "passes": corpus_rows * model.context / recipe.tokens if recipe.tokens else None,
        "disk_bytes": {"corpus": recipe.bytes_on_disk} | disk_needed(config, recipe.vocabulary, recipe.tokens),
        "memory_bytes": memory,
        "micro_batch": micro_batch,
        "timed_batch": trial_rows,
        "device": world.device.type,
        "tokens_per_second": speed,
        "seconds": speed and tokens / speed,
    } | ({"unmeasured": shortage} if shortage else {})


def estimate_sweep(plan: SweepPlan) -> dict[str, Any]:
    """Estimate one run of each arm. `seconds` is the time of all the runs, one after another."""
    arms: dict[str, dict[str, Any]] = {}
    for run in (run for run in plan.runs if run.wanted):
        if run.arm not in arms:
            arms[run.arm] = estimate(run.config) | {"runs": 0}
        arms[run.arm]["runs"] += 1
    if any("unmeasured" in arm for arm in arms.values()):
        return {"arms": arms, "seconds": None}
    return {"arms": arms, "seconds": sum(arm["runs"] * arm["seconds"] for arm in arms.values())}


def measured_speed(model: Architecture, config: TrainConfig, rows: int, world: World) -> float:
    """Measure tokens a second over a few real steps on random tokens. The first step warms up, and is not counted."""
    kept = config.model_dump(include=set(TrainConfig.model_fields) - {"stages", "stop_at", "rows"})
    trial = TrainConfig.model_validate(kept | {"batch": rows, "steps": _MOST_STEPS})
    tokens = np.random.default_rng(0).integers(model.vocabulary, size=100_000).astype(token_type(model.vocabulary))
    speeds: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        write_shard(Path(folder), 0, tokens, np.array([len(tokens)]), np.array([0]))
        batches = Batches({CORPUS: TokenStream(Path(folder))}, trial, model.context)
        for state in train(first_state(initialised(model, 0).to(world.device), trial), batches, trial, world):
            if state.step > 1:
                speeds.append(state.measured["tokens_per_second"])
            if len(speeds) > 1 and sum(rows * model.context / speed for speed in speeds) > _SECONDS:
                break
    return statistics.median(speeds)
