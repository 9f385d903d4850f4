"""The `train` section of a config."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from folscope.settings import Count, Natural, Section

CORPUS, PROSE = "corpus", "prose"
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Stage(Section):
    """`mix` weighs the sources by name. The last stage may leave out `steps`."""

    steps: Count | None = None
    mix: Annotated[dict[str, Annotated[float, Field(gt=0)]], Field(min_length=1)]


class TrainConfig(Section):
    steps: Annotated[Count, Field(le=10**9)] = 1000
    stop_at: Natural | None = None
    batch: Annotated[Count, Field(le=10**6)] = 8
    micro_batch: Count | None = None
    rate: Annotated[float, Field(gt=0)] = 3e-3
    final_rate: Annotated[float, Field(ge=0)] | None = None
    warmup: Natural = 100
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    betas: tuple[Fraction, Fraction] = (0.9, 0.95)
    clip: Annotated[float, Field(gt=0)] = 1.0
    weights_seed: Natural | None = None
    order_seed: Natural | None = None
    prose: Path | None = None
    priming_steps: Count | None = None
    stages: tuple[Stage, ...] = ()
    snapshots: Annotated[Natural, Field(le=100_000)] = 12
    checkpoint_every: Count = 250
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | None = None
    tensorboard: bool = False

    @model_validator(mode="after")
    def _curriculum_fits(self) -> Self:
        if self.priming_steps and not self.prose:
            raise ValueError("priming needs prose. Set train.prose to a file or a folder of it.")
        if self.prose and self.stages:
            raise ValueError("set prose or stages, not both. In stages, name a source of kind prose.")
        stages = self._stated_stages()
        if any(stage.steps is None for stage in stages[:-1]):
            raise ValueError("every stage but the last needs its steps.")
        stated = sum(stage.steps or 0 for stage in stages)
        if (stated != self.steps) if stages[-1].steps else (stated >= self.steps):
            raise ValueError(f"the stages take {stated:,} steps, which does not fit train.steps = {self.steps:,}.")
        return self

    def _stated_stages(self) -> tuple[Stage, ...]:
        rest = Stage(mix={CORPUS: 1})
        if self.prose:
            return Stage(steps=self.priming_steps or min(100, max(1, self.steps // 2)), mix={PROSE: 1}), rest
        return self.stages or (rest,)

    @property
    def curriculum(self) -> list[tuple[int, dict[str, float]]]:
        """Each stage's number of steps and its mix."""
        *early, last = self._stated_stages()
        lengths = [stage.steps or 0 for stage in early]
        return list(zip([*lengths, self.steps - sum(lengths)], [stage.mix for stage in (*early, last)], strict=True))

    @property
    def last_step(self) -> int:
        return self.steps if self.stop_at is None else min(self.stop_at, self.steps)

    def rate_at(self, step: int) -> float:
        """The rate of the update that makes step `step`, from 1: a linear warm-up, then a cosine."""
        if step <= self.warmup:
            return self.rate * step / self.warmup
        final = self.rate / 10 if self.final_rate is None else self.final_rate
        return (
            final
            + (self.rate - final) * (1 + math.cos(math.pi * (step - self.warmup) / (self.steps - self.warmup))) / 2
        )
