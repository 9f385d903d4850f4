"""The checks that need a GPU: agreement with the CPU, resuming, speed, and the start of the paper's run."""

import argparse
import json
import sys
from pathlib import Path

import plain_trainer
import torch
from timing import compare, usage

import folscope
from folscope.model.gpt import parameter_count
from folscope.runs.probe_schedule import schedule
from folscope.runs.run_config import load
from folscope.sweeps.estimate import measured_speed
from folscope.training.world import World, device_for

AGREES_WITHIN = 0.05  # nats, over the first steps. Later the two drift apart, as two seeds do.
PEAK_FLOPS = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H100": 989e12, "H200": 989e12, "A100": 312e12}  # dense bf16
TINY = [
    "model.layers=1",
    "model.heads=2",
    "model.width=16",
    "model.context=64",
    "train.batch=2",
    "corpus.tokenizer=logic",
]
TINY += ["corpus.vocabulary=400", "eval.dyck_types=1", "probes.cheap_points=2", "probes.expensive_points=0"]


def run(preset, out, settings, *more):
    usage("run", preset, "--out", out, *(f"--set={setting}" for setting in settings), *more)
    return folscope.open_run(out).metrics().query("probe == 'train' and metric == 'loss'").value.to_numpy()


def agreement(preset, out, device):
    steps = min(40, load(preset).train.steps)
    here = [f"train.device={device.type}", "train.precision=bf16", f"train.stop_at={steps}"]
    run(preset, out / preset, [*here, f"train.stop_at={steps // 2}"], "--no-report")
    resumed = run(preset, out / preset, here, "--no-report")
    on_cpu = ["train.device=cpu", f"train.stop_at={steps}", "probes.cheap_points=0", "probes.expensive_points=0"]
    gap = abs(resumed[:steps] - run(preset, out / f"{preset}-cpu", on_cpu, "--no-report")).max()
    print(f"{preset}: resumed in bf16, it is within {gap:.4f} nats of fp32 on the CPU over {steps} steps")
    return gap < AGREES_WITHIN


def speed(config, device, tiny):
    shape, rows = config.model.with_vocabulary(400 if tiny else 50_257), config.train.batch
    ours = compare(
        "Training",
        lambda: measured_speed(shape, config.train, rows, World(device)),
        lambda: plain_trainer.speed(shape, rows, 12, 4, device),  # 12 rows at a time, as the study and nanoGPT
        "tokens a second",
        rounds=1 if tiny else 3,
    )
    card = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    flops = ours * (6 * parameter_count(shape) + 12 * shape.layers * shape.width * shape.context)
    peak = next((rate for name, rate in PEAK_FLOPS.items() if name in card), None)
    print(f"  {card}: {flops / 1e12:.1f} TFLOP/s" + (f", {flops / peak:.0%} of its peak" if peak else ""))
    torch.cuda.empty_cache()
    return ours


def overhead(config, out, tokens_per_second):
    """The whole run's time on probes and snapshots, from their times so far, as a share of its training time."""
    spent = json.loads((out / "run.json").read_bytes())["seconds"]
    points = dict.fromkeys(config.probes.expensive, config.probes.expensive_points) | {
        "snapshot": config.train.snapshots
    }
    counts = {name: len(schedule(config, points.get(name, config.probes.cheap_points))) for name in spent}
    whole = sum(t["first"] + (counts[name] - 1) * t["later"] / max(1, t["count"] - 1) for name, t in spent.items())
    return whole * tokens_per_second / (config.train.steps * config.train.batch * config.model.context)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", help="GPT-2's tokenizer.json, so that no network is needed")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"))
    parser.add_argument("--steps", type=int, default=300, help="of the paper's run")
    parser.add_argument("--tiny", action="store_true", help="at a tiny size, on the CPU if there is no GPU")
    given, device = parser.parse_args(), device_for("auto")
    if device.type == "cpu" and not given.tiny:
        sys.exit("PyTorch finds no GPU. To try the script itself, add --tiny.")

    agrees = [agreement(preset, given.out, device) for preset in (["smoke"] if given.tiny else ["demo", "laptop"])]
    settings = [f"corpus.tokenizer_file={given.tokenizer}"] if given.tokenizer else []
    settings += [*TINY, "corpus.tokens=20000", "train.stop_at=3"] if given.tiny else [f"train.stop_at={given.steps}"]
    config = load("paper", settings)
    tokens_per_second = speed(config, device, given.tiny)
    losses = run("paper", given.out / "paper", settings)
    print(f"paper: the loss went from {losses[0]:.3f} to {losses[-1]:.3f}. See {given.out / 'paper/report.html'}")
    share = overhead(config, given.out / "paper", tokens_per_second)
    print(f"  probes and snapshots would take {share:.1%} of training time")
    sys.exit(not all(agrees))


if __name__ == "__main__":
    main()
