"""Training on the CPU in fp32, against the plain trainer. Each turn has a process, and so an allocator, of its own."""

import argparse
import sys
import tempfile

from timing import compare, spread, usage

SIZES = {
    "laptop": None,  # the preset's model, batch and optimiser, on one core
    "small": ({"layers": 4, "heads": 4, "width": 128, "context": 256}, 8),
    "124M": ({"layers": 12, "heads": 12, "width": 768, "context": 1024}, 2),
}


def turn(who, size):
    import plain_trainer
    import torch

    from folscope.model.architecture import ModelConfig
    from folscope.runs.run_config import load
    from folscope.sweeps.estimate import measured_speed
    from folscope.training.hyperparameters import TrainConfig
    from folscope.training.world import World

    cpu = torch.device("cpu")
    if size == "laptop":
        torch.set_num_threads(1)
        config = load("laptop")
        shape, rows = config.model.with_vocabulary(config.corpus.vocabulary), config.train.batch
        if who == "ours":
            return measured_speed(shape, config.train, rows, World(cpu))
        return plain_trainer.speed(shape, rows, rows, 15, cpu, muon=who)
    sizes, rows = SIZES[size]
    shape = ModelConfig(**sizes, positions="learned", tied=True, embedding_scale=0.02).with_vocabulary(50_257)
    if who == "ours":
        return measured_speed(shape, TrainConfig(optimizer="adamw", rate=1e-4), rows, World(cpu))
    return plain_trainer.speed(shape, rows, rows, 2, cpu)


def report(size, rounds):
    peaks = {"ours": [], "plain": [], "fp32": []}

    def speed(who):
        with tempfile.TemporaryFile("w+") as printed:
            used = usage("--size", size, "--turn", who, command=[sys.executable, __file__], stdout=printed)
            peaks[who].append(used.gigabytes)
            printed.seek(0)
            return float(printed.read())

    compare(f"Training, {size}", lambda: speed("ours"), lambda: speed("plain"), "tokens a second", rounds)
    print(f"  ours {spread(peaks['ours'])}, baseline {spread(peaks['plain'])} GB")
    if size == "laptop":
        title = "The same, with PyTorch's Muon made to iterate in fp32"
        compare(title, lambda: speed("ours"), lambda: speed("fp32"), "tokens a second", rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turn", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.turn:
        print(turn(given.turn, given.size))
    else:
        for size in [given.size] if given.size else SIZES:
            report(size, given.rounds)
