"""What a run was made with."""

import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from folscope.training.world import World

_LIBRARIES = ("folscope", "torch", "numpy", "tokenizers", "z3-solver")


def provenance(world: World) -> dict[str, Any]:
    if world.device.type == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "versions": {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES},
        "commit": _commit(),
        "hardware": hardware,
        "threads": torch.get_num_threads(),
        "processes": world.size,
    }


def _commit() -> str | None:
    root = Path(__file__).parents[3]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
