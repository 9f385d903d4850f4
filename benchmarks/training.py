"""Training on the CPU, against the plain trainer and under load. Each turn has a process, and so an allocator."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from timing import compare, one_batch, processor, seconds, spread, usage

SIZES = {
    "laptop": None,  # the preset's model, batch and optimiser
    "small": ({"layers": 4, "heads": 4, "width": 128, "context": 256}, 8),
    "124M": ({"layers": 12, "heads": 12, "width": 768, "context": 1024}, 2),
}
STEPS = 40  # of the laptop model


def laptop():
    from folscope.experiments.runs.run_config import load

    config = load("laptop")
    return config.model.with_vocabulary(config.corpus.vocabulary), config.train


def our_laptop_speed():
    """Over all steps but the first, since a busy machine slows some of them far more than others."""
    import time

    import numpy as np
    import torch

    from folscope.model.models import initialised
    from folscope.training.loop import first_state, train
    from folscope.training.packing import Rows
    from folscope.training.world import World

    shape, config = laptop()
    ids = np.random.default_rng(0).integers(shape.vocabulary, size=(config.batch, shape.context + 1))
    batches = one_batch(Rows(ids[:, :-1].copy(), ids[:, 1:].copy()))
    config = config.model_copy(update={"stop_at": STEPS + 1})
    states = train(first_state(initialised(shape, 0), config), batches, config, World(torch.device("cpu")))
    times = [time.perf_counter() for _ in states]
    return STEPS * config.batch * shape.context / (times[-1] - times[1])


def matrix_rate():
    """FLOPs a second of large fp32 products, on every core."""
    import torch

    a = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(seconds(lambda: a @ a) for _ in range(5))


def turn(who, size):
    import plain_trainer
    import torch

    from folscope.experiments.sweeps.estimate import measured_speed
    from folscope.model.architecture import ModelConfig
    from folscope.training.hyperparameters import TrainConfig
    from folscope.training.world import World

    cpu = torch.device("cpu")
    if who == "matrices":
        return matrix_rate()
    if size == "laptop" and who == "ours":
        return our_laptop_speed()
    if size == "laptop":
        shape, config = laptop()
        options = {
            "muon": "bf16" if who == "stock" or "bf16" in who else "fp32",
            "compiled": "compiled" in who,
            "bf16": "bf16" in who,
        }
        return plain_trainer.speed(shape, config.batch, config.batch, 4 if "bf16" in who else 15, cpu, **options)
    sizes, rows = SIZES[size]
    shape = ModelConfig(**sizes, positions="learned", tied=True, embedding_scale=0.02).with_vocabulary(50_257)
    if who == "ours":
        return measured_speed(shape, TrainConfig(optimizer="adamw", rate=1e-4), rows, World(cpu))
    return plain_trainer.speed(shape, rows, rows, 2, cpu)


@contextmanager
def beside_busy(count):
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


def report(size, rounds):
    peaks = {}

    def speed(who, **variables):
        with tempfile.TemporaryFile("w+") as printed:
            command = [sys.executable, __file__]
            used = usage(
                "--size", size, "--turn", who, command=command, stdout=printed, environment=os.environ | variables
            )
            peaks.setdefault(who, []).append(used.gigabytes)
            printed.seek(0)
            return float(printed.read())

    def against(title, baseline):
        return compare(f"{size}, against {title}", lambda: speed("ours"), baseline, "tokens a second", rounds)

    ours = against("the plain trainer", lambda: speed("plain"))
    print(f"  ours {spread(peaks['ours'])}, baseline {spread(peaks['plain'])} GB")
    if size != "laptop":
        return
    from folscope.model.backends.products import CPU_HAS_BF16

    shape, _ = laptop()
    weights = shape.width * (12 * shape.layers * shape.width + shape.vocabulary)
    attention = shape.layers * shape.context * shape.width  # of which a causal mask leaves half
    rate = speed("matrices")
    print(f"  ours uses {6 * (weights + attention) * ours / rate:.0%} of the matrix rate, {rate / 1e9:.0f} GFLOP/s")
    against("it with torch.optim.Muon as it is, in bf16", lambda: speed("stock"))
    against("it compiled", lambda: speed("compiled"))
    if CPU_HAS_BF16:
        against("it compiled, in bf16", lambda: speed("compiled-bf16"))
    for count in (1, 4):
        with beside_busy(count):
            against(f"one thread, beside {count} busy", lambda: speed("ours", OMP_NUM_THREADS="1"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turn", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.turn:
        print(turn(given.turn, given.size))
    else:
        print(processor())
        for size in [given.size] if given.size else SIZES:
            report(size, given.rounds)
