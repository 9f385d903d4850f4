"""The `train` section of a config."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from folscope.store.sections import Count, Natural, Section

CORPUS = "corpus"
Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
Curriculum = list[tuple[int, dict[str, float]]]  # each stage's number of steps, and its weight for each source


class Stage(Section):
    """A stage of a curriculum, whose `mix` weighs the sources by name. The last may leave out `steps`."""

    steps: Count | None = None
    mix: Annotated[dict[str, Positive], Field(min_length=1)]


class TrainConfig(Section):
    retired_keys: ClassVar[Mapping[str, str]] = {
        "prose": 'Set sources.prose = { kind = "prose", path = "PATH" }, and name that source in train.stages.',
        "priming_steps": "Set train.stages = [{ steps = 100, mix = { prose = 1 } }, { mix = { corpus = 1 } }].",
    }

    steps: Annotated[Count, Field(le=10**9)] = 1000
    """Optimiser updates."""
    stop_at: Natural | None = None
    """Stop early, keeping the schedule."""
    batch: Annotated[Count, Field(le=10**6)] = 8
    """Sequences per update."""
    micro_batch: Count | None = None
    """Sequences per forward pass; by default, what fits with under 2³¹ logits."""
    rows: Literal["windows", "examples"] = "examples"
    """For the study's corpus: pack whole examples (truncated to the context), or cut the stream anywhere."""
    loss: Literal["answers", "all"] = "answers"
    """`all` includes a task's prompts."""
    prompt_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of the steps, at the start, whose loss includes the prompts in any case."""
    optimizer: Literal["adamw", "muon"] = "muon"
    """Muon (momentum 0.95) updates block matrices, and AdamW the rest."""
    rate: Positive = 0.01
    """AdamW's peak learning rate."""
    muon_rate: Positive = 0.015
    """Muon's, on the same schedule."""
    final_rate: Annotated[float, Field(ge=0)] | None = None
    """By default a tenth of `rate`."""
    warmup: Natural = 100
    """Steps of linear warm-up."""
    schedule: Literal["cosine", "constant"] = "constant"
    """`constant` ends in a linear decay."""
    decay_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """That decay's share of the steps."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.03
    """On matrices only."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.95)
    """AdamW's."""
    clip: Positive = 1.0
    """Maximum gradient norm."""
    init: str | None = None
    """Start from the weights of a run's folder, of `FOLDER@STEP` or of a Hugging Face model."""
    weights_seed: Natural | None = None
    """Seeds the initial weights."""
    order_seed: Natural | None = None
    """Seeds data order and dropout."""
    stages: tuple[Stage, ...] = ()
    """A curriculum."""
    snapshots: Annotated[Natural, Field(le=100_000)] = 12
    """Log-spaced saves of the weights, besides step 0. With 0, only the last is saved."""
    checkpoint_every: Count = 250
    """In steps."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` prefers a GPU."""
    precision: Literal["auto", "fp32", "bf16", "native"] = "auto"
    """`auto` is bf16 on GPUs that support it; `native` on such CPUs too."""
    backend: Literal["auto", "torch", "c"] = "auto"
    """`auto` runs a small model on a CPU with the C kernels, if they agree with the model's code."""
    compile: bool | None = None
    """Use `torch.compile`; by default on a GPU, for our GPT with attention in every layer."""
    tensorboard: bool = False
    """Write every curve to `DIR/tensorboard`."""
    gradient_noise: bool = False
    """Estimate the gradient noise scale."""

    @model_validator(mode="after")
    def _noise_can_be_measured(self) -> Self:
        if self.gradient_noise and self.batch < 2:
            raise ValueError("gradient_noise compares the rows of a batch, so it needs train.batch of 2 or more.")
        if self.gradient_noise and any(len(stage.mix) > 1 for stage in self.stages):
            raise ValueError("gradient_noise needs one source in each stage: it would count their difference as noise.")
        return self

    @model_validator(mode="after")
    def _curriculum_fits(self) -> Self:
        *earlier, last = self._stated_stages()
        if any(stage.steps is None for stage in earlier):
            raise ValueError("every stage but the last needs its steps.")
        stated = sum(stage.steps or 0 for stage in (*earlier, last))
        fits = stated == self.steps if last.steps else stated < self.steps
        if not fits:
            raise ValueError(f"the stages take {stated:,} steps, which does not fit train.steps = {self.steps:,}.")
        return self

    def _stated_stages(self) -> tuple[Stage, ...]:
        return self.stages or (Stage(mix={CORPUS: 1}),)

    @property
    def curriculum(self) -> Curriculum:
        *earlier, last = self._stated_stages()
        stages = [(stage.steps or 0, stage.mix) for stage in earlier]
        steps_left = self.steps - sum(steps for steps, _ in stages)
        return [*stages, (steps_left, last.mix)]

    @property
    def last_step(self) -> int:
        return self.steps if self.stop_at is None else min(self.stop_at, self.steps)

    def rate_at(self, step: int) -> float:
        """Return the rate of the update that makes a step, from 1: a linear warm-up, and then the schedule."""
        if step <= self.warmup:
            return self.rate * step / self.warmup
        final = self.rate / 10 if self.final_rate is None else self.final_rate
        height = {"cosine": self._cosine, "constant": self._constant_then_linear}[self.schedule]
        return final + (self.rate - final) * height(step)

    def _cosine(self, step: int) -> float:
        return (1 + math.cos(math.pi * (step - self.warmup) / (self.steps - self.warmup))) / 2

    def _constant_then_linear(self, step: int) -> float:
        decay_start = max(self.warmup, self.steps * (1 - self.decay_share))
        return 1.0 if step <= decay_start else (self.steps - step) / (self.steps - decay_start)
