"""What a run would cost, before it starts."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from folscope.corpus.build import ingredients
from folscope.experiment.config import Config
from folscope.experiment.preparation import disk_needed
from folscope.model.config import Architecture
from folscope.model.gpt import initialised, parameter_count
from folscope.store.shards import TokenStream, token_type, write_shard
from folscope.training.config import CORPUS, TrainConfig
from folscope.training.loop import bytes_per_row, first_state, micro_batch, train
from folscope.training.plan import BatchPlan, windows_used
from folscope.training.world import World, device_for

_SECONDS, _MOST_STEPS = 5, 50


def estimate(config: Config) -> dict[str, Any]:
    given, training = ingredients(config.corpus, config.eval), config.train
    shape, world = config.model.with_vocabulary(given.codec.size), World(device_for(training.device))
    rows, parameters = micro_batch(shape, training, world), parameter_count(shape)
    tokens = training.last_step * training.batch * shape.context
    of_corpus = windows_used(training.curriculum, training.batch, training.last_step)[CORPUS] * shape.context
    speed = measured_speed(
        shape, training, rows if world.device.type == "cpu" else min(training.batch, 4 * rows), world
    )
    return {
        "parameters": parameters,
        "steps": training.last_step,
        "tokens": tokens,
        "corpus_tokens": config.corpus.tokens,
        "passes": of_corpus / config.corpus.tokens,
        "disk_bytes": {"corpus": given.bytes_on_disk} | disk_needed(config, given.codec.size),
        "memory_bytes": 16 * parameters + rows * bytes_per_row(shape, training, world.device),
        "micro_batch": rows,
        "device": world.device.type,
        "tokens_per_second": speed,
        "seconds": tokens / speed,
    }


def measured_speed(shape: Architecture, config: TrainConfig, rows: int, world: World) -> float:
    """Tokens a second over a few real steps on random tokens. The first step warms up, and is not counted."""
    trial = config.model_copy(update={"batch": rows, "steps": _MOST_STEPS, "stop_at": None})
    tokens = np.random.default_rng(0).integers(shape.vocabulary, size=100_000).astype(token_type(shape.vocabulary))
    speeds = []
    with tempfile.TemporaryDirectory() as folder:
        write_shard(Path(folder), 0, tokens, np.array([len(tokens)]), np.array([0]))
        plan = BatchPlan(0, rows, shape.context, [(_MOST_STEPS, {CORPUS: 1})], {CORPUS: len(tokens)})
        start = first_state(initialised(shape, 0).to(world.device), trial)
        for state in train(start, plan, {CORPUS: TokenStream(Path(folder))}, trial, world):
            speeds += [state.measured["tokens_per_second"]] if state.step > 1 else []
            if len(speeds) > 1 and sum(rows * shape.context / speed for speed in speeds) > _SECONDS:
                break
    return statistics.median(speeds)
