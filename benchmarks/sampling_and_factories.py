"""What sampling costs, and what a model loses by being given as a factory. Both are ratios of CPU time."""

import argparse
import gc
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import compare, one_batch, processor, spread

from folscope.experiments.runs.measuring import inputs_of, model_at
from folscope.experiments.runs.run_config import load
from folscope.inference.sampling import sample
from folscope.model.backends.choice import fastest_backend
from folscope.model.gpt import GPT
from folscope.model.models import initialised
from folscope.store.run_folder import RunFolder
from folscope.training.loop import first_state, train
from folscope.training.packing import Rows
from folscope.training.world import World

SAMPLES = 16
STEPS = 10
EXAMPLE = 48  # tokens


def cpu_seconds(work):
    gc.collect()  # so that no turn pays for an earlier one's objects
    began = time.process_time()
    work()
    return time.process_time() - began


def sampling(folder, rounds):
    """Loading the model is not timed, as it would hide the difference. Judging the answers is."""
    run = RunFolder(folder)
    inputs = inputs_of(run, run.corpus())
    backend, problems = fastest_backend(model_at(run, None)), inputs.exam.sets["test"]
    draw = partial(sample, backend, inputs.codec, problems, inputs.exam.judge)
    draw(1)  # fills the judge's caches
    ratios = [cpu_seconds(partial(draw, SAMPLES)) / cpu_seconds(partial(draw, 1)) for _ in range(rounds)]
    print(f"{run.name}, {len(problems)} problems: {SAMPLES} samples cost {spread(ratios, '.1f')} times one", flush=True)


class Opaque(torch.nn.Module):
    """Our GPT, of which the engine knows only that it maps ids to logits."""

    def __init__(self, config):
        super().__init__()
        self.gpt = GPT(config)

    def forward(self, ids):
        return self.gpt(ids)


def training_speed(factory):
    """Return the tokens a CPU second of `laptop` on packed rows, over all steps but the first."""
    config = load("laptop", {"model.factory": factory, "train.backend": "torch", "train.stop_at": STEPS + 1})
    shape = config.model.with_vocabulary(config.corpus.vocabulary)
    ids = np.random.default_rng(0).integers(shape.vocabulary, size=(config.train.batch, shape.context + 1))
    position_ids = np.tile(np.arange(shape.context) % EXAMPLE, (len(ids), 1))
    batches = one_batch(Rows(ids[:, :-1].copy(), ids[:, 1:].copy(), position_ids))
    states = train(first_state(initialised(shape, 0), config.train), batches, config.train, World(torch.device("cpu")))
    times = [time.process_time() for _ in states]
    return STEPS * position_ids.size / (times[-1] - times[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="trained runs, whose test problems are sampled")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)  # a thread that waits for another would count as work
    print(processor())
    for folder in given.runs:
        sampling(folder, given.rounds)
    for factory in (GPT, Opaque):
        title = f"{factory.__name__} as a factory, against the stock model on PyTorch"
        compare(title, partial(training_speed, factory), partial(training_speed, None), "tokens a second", given.rounds)
