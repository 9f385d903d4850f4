"""Training as a generator of states. It knows nothing of probes, logs or reports."""

import math
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from folscope.errors import Diverged
from folscope.model.config import Architecture
from folscope.model.gpt import GPT
from folscope.store.shards import TokenStream
from folscope.training.config import TrainConfig
from folscope.training.loss import Loss, keep_freed_memory
from folscope.training.plan import BatchPlan, Window
from folscope.training.world import World

_CPU_TOKENS = 2048


@dataclass(frozen=True)
class TrainState:
    """The model after `step` updates. `measured` describes the last of them; it is empty at the start."""

    step: int
    model: GPT
    optimizer: torch.optim.AdamW
    measured: dict[str, float] = field(default_factory=dict)
    interrupted: bool = False


def first_state(model: GPT, config: TrainConfig) -> TrainState:
    """As in nanoGPT, matrices decay and vectors do not."""
    groups = [
        {"params": [weight for weight in model.parameters() if (weight.dim() > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, config.weight_decay), (False, 0.0))
    ]
    return TrainState(0, model, torch.optim.AdamW(groups, config.rate, config.betas, fused=True))


def uses_bf16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "bf16"


def bytes_per_row(shape: Architecture, config: TrainConfig, device: torch.device) -> int:
    """Roughly what the backward pass keeps of one sequence. On a GPU or in bf16, that includes the logits."""
    narrow = uses_bf16(config, device)
    numbers = 20 * shape.layers * shape.width + 3 * shape.vocabulary * (narrow or device.type == "cuda")
    return shape.context * numbers * (2 if narrow else 4)


def micro_batch(shape: Architecture, config: TrainConfig, world: World) -> int:
    """Unless it is set: the process's rows in equal parts that fit in half a GPU, or are quick on a CPU."""
    rows = -(-config.batch // world.size)
    if config.micro_batch:
        return min(rows, config.micro_batch)
    fitting = _CPU_TOKENS // shape.context
    if world.device.type == "cuda":
        memory = torch.cuda.get_device_properties(world.device).total_memory
        fitting = memory // 2 // bytes_per_row(shape, config, world.device)
    return next(size for size in range(max(1, min(rows, fitting)), 0, -1) if rows % size == 0)


def train(
    state: TrainState,
    plan: BatchPlan,
    streams: Mapping[str, TokenStream],
    config: TrainConfig,
    world: World,
    interrupted: Callable[[], bool] = lambda: False,
) -> Iterator[TrainState]:
    """Yields `state`, then each later one. When one process is interrupted, all learn of it at the same step."""
    yield state
    model, optimizer, tokens = state.model, state.optimizer, plan.batch * plan.context
    loss_of, size = _prepared(model, config, world), micro_batch(model.shape, config, world)
    precision = torch.autocast(world.device.type, torch.bfloat16, enabled=uses_bf16(config, world.device))
    for step in range(state.step + 1, config.last_step + 1):
        began = time.perf_counter()
        if model.shape.dropout:
            torch.manual_seed(zlib.crc32(f"{plan.seed}/{step}/{world.rank}".encode()))
        if not model.training:
            model.train()
        windows = plan.windows(step)[world.rank :: world.size]
        totals = torch.zeros(2, dtype=torch.float64, device=world.device)
        for first in range(0, len(windows), size):
            rows = _rows(windows[first : first + size], streams, plan.context, world.device)
            with loss_of.no_sync() if world.size > 1 and first + size < len(windows) else nullcontext():
                with precision:
                    loss = loss_of(rows)
                (loss * (world.size / tokens)).backward()  # DDP takes the mean over processes
            totals[0] += loss.detach()
        totals[1] = interrupted()
        norm = float(torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip, foreach=True))
        summed, stops = world.total(totals).tolist()
        if not math.isfinite(summed + norm):
            raise Diverged(f"The {'gradient' if math.isfinite(summed) else 'loss'} is not finite at step {step:,}.")
        for group in optimizer.param_groups:
            group["lr"] = config.rate_at(step)
        optimizer.step()
        optimizer.zero_grad()
        if world.device.type == "cuda":
            torch.cuda.synchronize()
        measured = {"loss": summed / tokens, "gradient_norm": norm, "learning_rate": config.rate_at(step)}
        measured["tokens_per_second"] = tokens / (time.perf_counter() - began)
        yield TrainState(step, model, optimizer, measured, stops > 0)


def _prepared(model: GPT, config: TrainConfig, world: World) -> Any:
    """The wrappers share the model's weights, so what is saved never carries their names."""
    loss: Any = Loss(model)
    if world.device.type == "cpu":
        keep_freed_memory()
    if world.device.type == "cuda" if config.compile is None else config.compile:
        loss = torch.compile(loss, dynamic=False)
    return DistributedDataParallel(loss) if world.size > 1 else loss


def _rows(
    windows: list[Window], streams: Mapping[str, TokenStream], context: int, device: torch.device
) -> torch.Tensor:
    rows = torch.from_numpy(np.array([streams[source].read(start, context + 1) for source, start in windows], np.int64))
    return rows.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else rows
