"""What a run was made with."""

import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from folscope.experiments.runs.run_config import Config
from folscope.model.backends.products import CPU_HAS_BF16
from folscope.training import machine
from folscope.training.world import World

_LIBRARIES = ("folscope", "torch", "numpy", "tokenizers", "z3-solver")


def provenance(config: Config, world: World, backend: str) -> dict[str, Any]:
    """Describe the libraries, the hardware and the backend that this call trains with."""
    if world.device.type == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    probes_in_bf16 = config.probes.precision == "native" and world.device.type == "cpu" and CPU_HAS_BF16
    return {
        "versions": {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES},
        "commit": _commit(),
        "hardware": hardware,
        "backend": backend,
        "precision": "bf16" if machine.uses_bf16(config.train, world.device) else "fp32",
        "probe_precision": "bf16" if probes_in_bf16 else "fp32",
        "threads": torch.get_num_threads(),
        "processes": world.size,
    }


def _commit() -> str | None:
    root = Path(__file__).parents[4]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
