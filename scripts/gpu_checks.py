"""The first part of `make gpu-study`. Each check has a process, and so the card, to itself, and prints JSON."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

import folscope

AGREES_WITHIN = 0.05  # nats, over the first steps. Later the two drift apart, as two seeds do
PLAIN_STEPS = 8


def agreement(work: Path, settings: dict) -> dict:
    """Compare the study's kind of model and optimiser with the CPU."""
    quick = {"probes.cheap": "loss,dyck,circuits", "probes.cheap_points": 2, "probes.expensive": []}
    quick |= {"corpus.tokens": 20_000, "corpus.schemas": 10, "corpus.proofs": 2, "train.snapshots": 0}
    quick |= {"eval.examples": 8, "eval.per_rule": 1, "eval.dyck_types": 1, "eval.dyck_depths": 3}
    return against_cpu("smoke", quick, ["train/loss", "validation/loss", "dyck-1/loss"], work, settings)


def prover_agreement(work: Path, settings: dict) -> dict:
    """Compare `prover` with the CPU. It adds Muon, the built-in mixers, a convolution and packed examples."""
    quick = {"probes.cheap": "loss", "probes.cheap_points": 2, "probes.first_step": 1, "probes.expensive": []}
    quick |= {"train.steps": 8, "train.snapshots": 0, "problems.tests": 8, "problems.rung_problems": 1}
    return against_cpu("prover", quick, ["train/loss", "test/loss"], work, settings)


def against_cpu(preset: str, quick: dict, curves: list[str], work: Path, settings: dict) -> dict:
    """Compare a run in bf16 that is stopped and resumed with an unbroken one in fp32 on the CPU."""
    on_cpu = folscope.run(preset, work / "cpu", quick | {"train.device": "cpu"}, report=False)
    corpus = work / "cpu/corpus"
    here = quick | {"train.device": settings["train.device"], "train.precision": "bf16"}
    for stop in (on_cpu.steps[-1] // 2, None):
        run = folscope.run(preset, work / "gpu", here | {"train.stop_at": stop}, corpus=corpus, report=False)
    gaps = {
        name: float((run.curve(name).values - on_cpu.curve(name).values).abs().max(skipna=False)) for name in curves
    }
    return {"greatest_gap_in_nats": gaps, "passed": all(gap < AGREES_WITHIN for gap in gaps.values())}


def speed(work: Path, settings: dict) -> dict:
    """Ours, and then the plain trainer at the same micro-batch, with as many of them in a step."""
    sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
    import plain_trainer

    plan = [sys.executable, "-m", "folscope", "plan", "paper-1000", "--arm", "main", "--json"]
    plan += [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    ours = json.loads(subprocess.run(plan, check=True, stdout=subprocess.PIPE).stdout)["arms"]["main"]

    device, card = torch.device(ours["device"]), {}
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info()  # on an idle card, all but this process's own context is free
        card = {"card": torch.cuda.get_device_name(), "gigabytes_in_use_before": round((total - free) / 1e9, 1)}
    shape = SimpleNamespace(**ours["model"])
    plain = plain_trainer.speed(shape, ours["timed_batch"], ours["micro_batch"], PLAIN_STEPS, device)
    return card | {
        "torch": torch.__version__,
        "micro_batch": ours["micro_batch"],
        "tokens_per_second": round(ours["tokens_per_second"]),
        "plain_tokens_per_second": round(plain),
        "ratio": round(ours["tokens_per_second"] / plain, 3),
    }


if __name__ == "__main__":
    name, work, settings = sys.argv[1:]
    checks = {"agreement": agreement, "prover_agreement": prover_agreement, "speed": speed}
    print(json.dumps(checks[name](Path(work), json.loads(settings))))
