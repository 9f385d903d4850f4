"""Ours and a baseline in turn, and the ratio between them."""

import os
import statistics
import subprocess
import sys
import time
from types import SimpleNamespace
from typing import NamedTuple

FOLSCOPE = [sys.executable, "-m", "folscope"]


def one_batch(rows):
    """Stand in for a run's batches, with the same rows at every step."""
    return SimpleNamespace(
        context=rows.inputs.shape[1],
        plan=SimpleNamespace(seed_at=lambda step: 0),
        rounds=None,
        filled=lambda step: [],
        laid_out=lambda packed, step: rows,
    )


def processor():
    import torch

    features = torch.cpu.get_capabilities()
    wide = [name for name in ("avx2", "avx512_f", "avx512_bf16", "amx_bf16", "bf16") if features.get(name)]
    return f"{features.get('cpu_name')}, {os.cpu_count()} cores, with {', '.join(wide)}"


def spread(values, form=".2f"):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def compare(title, ours, baseline, unit, rounds):
    """Each function returns its own speed."""
    pairs = [(ours(), baseline()) for _ in range(rounds)]
    fast, plain = zip(*pairs, strict=True)
    print(f"{title}: {spread([a / b for a, b in pairs])} times as fast")
    print(f"  ours {spread(fast, ',.0f')}, baseline {spread(plain, ',.0f')} {unit}", flush=True)
    return statistics.median(fast)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Usage(NamedTuple):
    seconds: float
    gigabytes: float


def _private_kilobytes(pid):
    """Of a process and those under it, on Linux. Pages of mapped files are not counted."""
    try:
        with open(f"/proc/{pid}/status") as status:
            own = sum(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as children:
                own += sum(map(_private_kilobytes, children.read().split()))
        return own
    except OSError:
        return 0


def usage(*arguments, command=FOLSCOPE, stdout=subprocess.DEVNULL, environment=None):
    """A command's time, and the peak of its private memory."""
    began, peak = time.perf_counter(), 0
    process = subprocess.Popen([*command, *map(str, arguments)], stdout=stdout, env=environment)
    while process.poll() is None:
        peak = max(peak, _private_kilobytes(process.pid))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} failed")
    return Usage(time.perf_counter() - began, peak * 1024 / 1e9)
