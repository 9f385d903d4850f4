"""Training as a generator of states. It knows nothing of probes, logs or reports."""

import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from folscope.errors import Diverged, InputError
from folscope.model.architecture import Architecture
from folscope.model.backends.backend import Backend
from folscope.model.backends.choice import fastest_backend
from folscope.model.models import architecture_of, device_of, trainable
from folscope.store.records import Record
from folscope.training import machine, policy_gradient
from folscope.training.gradient_noise import NoiseMeter, gradient_norm
from folscope.training.hyperparameters import TrainConfig
from folscope.training.optimizers import Scheduled, optimizers_for
from folscope.training.packing import PADDING, Batches
from folscope.training.world import World


@dataclass(frozen=True)
class TrainState:
    """The model after `step` updates. `measured` describes the last of them; it is empty at the start."""

    step: int
    backend: Backend
    optimizers: list[Scheduled]
    measured: dict[str, float] = field(default_factory=dict)
    interrupted: bool = False

    @property
    def model(self) -> Any:
        return self.backend.model

    @property
    def records(self) -> list[tuple[int, Record]]:
        """What was measured, with the step. A name such as "attempts/reward" has a set before its metric."""
        names = (name.rpartition("/") for name in self.measured)
        records = zip(names, self.measured.values(), strict=True)
        return [(self.step, Record(metric, value, of_set or None)) for (of_set, _, metric), value in records]


class _Batch(NamedTuple):
    tensors: list[Tensor]  # this process's share of `packing.Rows`, each [row, context]
    targets: int  # in the whole batch, padding aside


def first_state(model: nn.Module, config: TrainConfig) -> TrainState:
    """Choose the backend of a model that is on its device, and make its optimisers."""
    device = device_of(model)
    needs_pytorch = machine.uses_bf16(config, device) or machine.uses_compiler(config, device, architecture_of(model))
    if needs_pytorch and config.backend == "c":
        raise InputError('train.backend: the C kernels work in fp32 on a CPU, and without torch.compile. Use "auto".')
    backend = fastest_backend(model.train(), "torch" if needs_pytorch else config.backend)
    return TrainState(0, backend, optimizers_for(backend, config))


def train(
    state: TrainState,
    batches: Batches,
    config: TrainConfig,
    world: World,
    interrupted: Callable[[], bool] = lambda: False,
) -> Iterator[TrainState]:
    """Yield `state`, and then each later one. When one process is interrupted, all learn of it at the same step."""
    with state.backend.thread_pool():
        yield state
        yield from _steps(state, batches, config, world, interrupted)


def _steps(
    state: TrainState, batches: Batches, config: TrainConfig, world: World, interrupted: Callable[[], bool]
) -> Iterator[TrainState]:
    model, architecture = state.model.train(), architecture_of(state.model)
    rounds = batches.rounds
    backward = _Backward(state.backend, config, world, rounds.codec.size if rounds else None)
    upcoming = None
    for step in range(state.step + 1, config.last_step + 1):
        began = time.perf_counter()
        sampled = {}
        if rounds:
            sampled = world.from_first(partial(rounds.prepare, state.backend, step, batches.plan.seed_at(step)))
        if _may_draw(architecture):
            torch.manual_seed(zlib.crc32(f"{batches.plan.seed_at(step)}/{step}/{world.rank}".encode()))
        batch = upcoming or _load(batches, step, world)
        totals = torch.tensor([0, interrupted()], dtype=torch.float64, device=world.device)
        totals[0] += backward(batch)
        noise = backward.noise_meter.read() if backward.noise_meter else {}
        norm = gradient_norm(model)
        torch.nn.utils.clip_grads_with_norm_(model.parameters(), config.clip, norm.float(), foreach=True)
        upcoming = None if rounds else _load(batches, step + 1, world)  # while a GPU is still at work on this step

        summed_loss, interruptions = world.total(totals).tolist()
        for name, value in [("loss", summed_loss), ("gradient", float(norm))]:
            if not math.isfinite(value):
                raise Diverged(f"The {name} is not finite at step {step:,}.")
        rate = config.rate_at(step) * (rounds.rate_factor(step) if rounds else 1)
        for optimizer in state.optimizers:
            if norm > 0 or not rounds:  # with nothing to learn from, momentum alone would move the weights
                optimizer.step(rate)
        if world.device.type == "cuda":
            torch.cuda.synchronize()

        measured = {
            "loss": summed_loss / batch.targets,
            "gradient_norm": float(norm),
            "learning_rate": rate,
            "tokens_per_second": config.batch * batches.context / (time.perf_counter() - began),
        }
        yield TrainState(step, state.backend, state.optimizers, measured | noise | sampled, interruptions > 0)


def _may_draw(model: Architecture) -> bool:
    """Say whether a model may use the global random state, as dropout does."""
    return bool(model.dropout or model.users_code or model.transformers)


def _load(batches: Batches, step: int, world: World) -> _Batch:
    rows = batches.filled(step)
    arrays = batches.laid_out(rows[world.rank :: world.size], step)
    targets = int((arrays.targets != PADDING).sum()) if world.size == 1 else batches.targets_in(rows, step)
    tensors = [torch.from_numpy(array) for array in arrays if array is not None]
    if world.device.type == "cuda":
        tensors = [tensor.pin_memory().to(world.device, non_blocking=True) for tensor in tensors]
    return _Batch(tensors, targets)


class _Loss(nn.Module):
    """A backend's loss as a module, which the compiler and DDP can wrap."""

    def __init__(self, backend: Backend, words: int | None) -> None:
        super().__init__()
        self.backend = backend
        self.model = backend.model
        self.words = words  # that sampling draws from

    def forward(
        self, inputs: Tensor, targets: Tensor, position_ids: Tensor | None = None, policy: Tensor | None = None
    ) -> Tensor:
        if policy is None or self.words is None:
            return self.backend.loss(inputs, targets, position_ids)
        log_p = policy_gradient.log_probabilities(self.backend, inputs, targets, position_ids, self.words)
        return policy_gradient.summed_loss(log_p, policy[targets != PADDING])


class _Backward:
    """The gradient of a batch's mean loss, one micro-batch at a time.

    The compiler's and DDP's wrappers share the model's weights, so what is saved never carries their names.
    """

    def __init__(self, backend: Backend, config: TrainConfig, world: World, words: int | None) -> None:
        model, architecture = backend.model, architecture_of(backend.model)
        self.backend = backend
        self.world = world
        self.rows_at_once = machine.micro_batch(architecture, config, world)
        self.in_bf16 = machine.uses_bf16(config, world.device)
        self.noise_meter = NoiseMeter(model, world) if config.gradient_noise else None
        self.loss: Any = _Loss(backend, words)
        if world.device.type == "cpu":
            machine.keep_freed_memory()
        if machine.uses_compiler(config, world.device, architecture):
            self.loss = machine.Compiled(self.loss, config)
        if world.size > 1:
            self.loss = DistributedDataParallel(self.loss, find_unused_parameters=bool(architecture.users_code))
        is_bare = isinstance(self.loss, _Loss) and not self.noise_meter
        self.parts_are_independent = (
            is_bare and not _may_draw(architecture) and world.device.type == "cpu" and architecture.is_small
        )
        self.weights = trainable(model)

    def __call__(self, batch: _Batch) -> Tensor:
        """Compute the gradients, and return the summed loss of this process's rows."""
        summed = torch.zeros((), dtype=torch.float64, device=self.world.device)
        micro_batches = list(zip(*(tensor.split(self.rows_at_once) for tensor in batch.tensors), strict=True))
        try:
            if self.parts_are_independent:
                return self._in_parallel(micro_batches, batch.targets)
            for number, (inputs, targets, *further) in enumerate(micro_batches, 1):
                postponed = self.world.size > 1 and number < len(micro_batches)
                with self.loss.no_sync() if postponed else nullcontext():
                    with torch.autocast(self.world.device.type, torch.bfloat16, self.in_bf16):
                        loss = self.loss(inputs, targets, *further)
                    with self._metered(targets, batch):
                        (loss * (self.world.size / batch.targets)).backward()  # DDP takes the mean over processes
                summed += loss.detach()
        except torch.OutOfMemoryError:
            raise InputError(
                f"The GPU ran out of memory at {self.rows_at_once} rows at once. Resume from the last checkpoint "
                f"with --set train.micro_batch={max(1, self.rows_at_once // 2)}, which keeps the batch as it is."
            ) from None
        return summed

    def _in_parallel(self, micro_batches: list[tuple[Tensor, ...]], targets: int) -> Tensor:
        """Give each thread a micro-batch. The gradients are added in order, whichever ends first."""

        def differentiated(tensors: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
            with torch.autocast("cpu", torch.bfloat16, self.in_bf16):
                loss = self.loss(*tensors)
            gradients = torch.autograd.grad(loss * (1 / targets), self.weights, materialize_grads=True)
            return loss.detach().double(), gradients

        parts = self.backend.parallel_map(differentiated, micro_batches)
        summed, gradients = next(parts)
        for loss, more in parts:
            summed += loss
            torch._foreach_add_(gradients, more)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        return summed

    def _metered(self, targets: Tensor, batch: _Batch) -> AbstractContextManager[None]:
        if self.noise_meter is None:
            return nullcontext()
        scored = (targets != PADDING).sum()
        return self.noise_meter.watching(share=scored.double() / batch.targets)
