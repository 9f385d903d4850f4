"""The `model` section of a config, and the fuller description that a network is built from."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from folscope.errors import InputError
from folscope.store import extensions, plugins
from folscope.store.extensions import ModelCode, is_built_in
from folscope.store.sections import Count, Names, Natural, suggestion, validated

GPT2_SCALE = 0.02  # the standard deviation of GPT-2's initial weights
ATTENTION = "attention"  # the usual mixer
_REPEAT = "..."
_VOCABULARY_MULTIPLE = 64
_OPTIONAL = ("test_context", "factory", "mixers", "points", "inherited", "transformers")
_SMALL = 4_000_000  # weights
Positions = Literal["learned", "rotary", "alibi"]


def alibi_slopes(heads: int) -> list[float]:
    """Return the slopes of ALiBi's heads, which fall geometrically to 1/256."""
    return [2 ** (-8 * (head + 1) / heads) for head in range(heads)]


class ModelConfig(ModelCode):
    """The `model` section of a config."""

    layers: Annotated[Count, Field(le=1000)] = 2
    """Transformer blocks."""
    heads: Count = 4
    """Per block."""
    width: Annotated[Count, Field(le=65_536)] = 64
    """Of the residual stream."""
    mlp_ratio: Annotated[Count, Field(le=64)] | None = None
    """The MLP's width, as a multiple of that; 4 by default."""
    context: Annotated[Count, Field(ge=16, le=10_000_000)] = 128
    """The tokens in a row of training."""
    test_context: Annotated[Count, Field(le=32_768)] | None = None
    """The longest text that the model is given after training, in ladders and questions; by default `context`."""
    positions: Positions = "rotary"
    """How attention sees order. `alibi` (arXiv 2108.12409) prevents `export`."""
    convolution: Annotated[Natural, Field(le=16)] = 0
    """Kernel size of causal depthwise convolutions (Canon layers, arXiv 2512.17351). Prevents `export`."""
    activation: Literal["gelu", "relu2"] = "gelu"
    """`relu2` is squared ReLU."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Its probability."""
    bias: bool = False
    """Use biases."""
    tied: bool = False
    """Tie input and output embeddings."""
    embedding_scale: Annotated[float, Field(gt=0, le=100)] = 1.0
    """Standard deviation of the initial input embeddings."""
    points: Names = ()
    """The modules of a `factory`'s model that probes and `why` take as its layers. By default, its children."""
    inherited: dict[str, Any] = Field(default_factory=dict)
    """What `train.init` adds to the architecture. It is filled in for you."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.factory:
            return self
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not divisible by {self.heads} heads.")
        if self.positions == "rotary" and self.head_width % 2:
            raise ValueError("rotary positions need an even width for each head.")
        return self

    @model_validator(mode="after")
    def _code_fits(self) -> Self:
        if is_built_in(self.factory):
            raise ValueError(f'factory: "{self.factory}" names no function. Write FILE.py:function.')
        if self.points and not self.factory:
            raise ValueError("points names the modules of a factory's model, and there is no factory.")
        if self.mixers[:1] == (_REPEAT,) or self.mixers.count(_REPEAT) > 1:
            raise ValueError(f'mixers: "{_REPEAT}" repeats the mixer before it, and can stand only once.')
        if len(self.mixers) not in (0, 1, self.layers) and _REPEAT not in self.mixers:
            raise ValueError(
                f"mixers has {len(self.mixers)} entries. Give one for all {self.layers} layers, or one each."
            )
        if self.test_context and (
            self.test_context < self.context or (self.positions == "learned" and not self.factory)
        ):
            raise ValueError("test_context cannot be below context, and learned positions end there.")
        known = [ATTENTION, *plugins.names("mixers")]
        for name in filter(is_built_in, self.mixers):
            if name not in (*known, _REPEAT):
                raise ValueError(
                    f'there is no mixer "{name}". {suggestion(name, known)} For yours, write FILE.py:function.'
                )
        return self

    @property
    def mixer_of_each_layer(self) -> tuple[Any, ...]:
        """The mixers, with "..." filled in. If there are too few layers for the others, the last ones stay."""
        if _REPEAT not in self.mixers:
            return self.mixers if len(self.mixers) > 1 else (self.mixers or (ATTENTION,)) * self.layers
        at = self.mixers.index(_REPEAT)
        first, repeated, last = self.mixers[: at - 1], self.mixers[at - 1], self.mixers[at + 1 :]
        return (*first, *[repeated] * (self.layers - len(first) - len(last)), *last)[-self.layers :]

    @property
    def users_code(self) -> list[Any]:
        """The factory and the mixers that a user wrote."""
        return [code for code in (self.factory, *self.mixers) if code and not is_built_in(code)]

    @property
    def code(self) -> ModelCode:
        """The keys that a user must give again to load this model."""
        return ModelCode(factory=self.factory, mixers=() if all(map(is_built_in, self.mixers)) else self.mixers)

    def as_stored(self) -> dict[str, Any]:
        """Return the keys as JSON. Those for other models than our GPT are left out while they are unset."""
        return {key: value for key, value in self.model_dump(mode="json").items() if value or key not in _OPTIONAL}

    def with_code(self, code: ModelCode, where: object) -> Self:
        """Put a user's code, which is given again, in place of its names in a stored config."""
        for key, stored in [("factory", [self.factory]), ("mixers", self.mixers)]:
            names = [one.rpartition(":")[2] for one in stored if one and not is_built_in(one)]
            if names and not getattr(code, key):
                value = ",".join(one if is_built_in(one) else f"FILE.py:{one.rpartition(':')[2]}" for one in stored)
                raise InputError(
                    f'{where}: its model has your "{names[0]}", and no code is run from a folder. Give it again with '
                    f'--set model.{key}={value}, or in Python with open_run(…, settings={{"model.{key}": …}}).'
                )
            if getattr(code, key) and not names and getattr(code, key) != getattr(self, key):
                raise InputError(f"{where}: its model has no code of yours, so model.{key} would have no effect.")
        given = {key: value for key, value in code if value}
        return validated(type(self), dict(self) | given, "--set").loaded()

    def loaded(self) -> Self:
        """Run the files of a user's code, so that each later model is built from the same functions."""
        load = cache(extensions.load)
        mixers = tuple(mixer if is_built_in(mixer) else load(mixer) for mixer in self.mixers)
        return self.model_copy(update={"factory": self.factory and load(self.factory), "mixers": mixers})

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def slopes(self) -> list[float]:
        """What ALiBi takes from each head's attention scores for a token of distance."""
        return alibi_slopes(self.heads) if self.positions == "alibi" else [0] * self.heads

    def with_vocabulary(self, tokens: int) -> "Architecture":
        """Complete the description, with a vocabulary padded to a multiple of 64, as nanoGPT's is."""
        padded = tokens + -tokens % _VOCABULARY_MULTIPLE
        sizes = {"vocabulary": padded, "hidden": (self.mlp_ratio or 4) * self.width}
        return Architecture.model_validate(dict(self.loaded()) | sizes | self.inherited | {"inherited": {}})


class Architecture(ModelConfig):
    """What a factory or a mixer is given. The defaults are GPT-2's, and most differ only in others' models."""

    vocabulary: int
    hidden: int
    positions: Positions = "learned"
    tied: bool = True
    embedding_scale: float = GPT2_SCALE
    gelu: Literal["none", "tanh"] = "none"
    epsilon: float = 1e-5
    rotary_share: float = 1.0
    rotary_base: float = 10_000.0
    parallel: bool = False
    transformers: str | None = None  # the config.json of a model that is not like ours

    @property
    def is_stock(self) -> bool:
        """Whether this is our GPT, with attention in every layer."""
        return not (self.factory or self.transformers) and set(self.mixer_of_each_layer) == {ATTENTION}

    @property
    def is_small(self) -> bool:
        """Whether its products are too short to be split among a CPU's cores."""
        in_a_block = self.width * (4 * self.width + 2 * self.hidden)
        return self.layers * in_a_block + self.width * self.vocabulary <= _SMALL
