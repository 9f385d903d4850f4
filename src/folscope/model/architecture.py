"""The `model` section of a config, and the fuller description that a network is built from."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from folscope.store.sections import Count, Natural, Section

GPT2_SCALE = 0.02  # the standard deviation of GPT-2's initial weights
_VOCABULARY_MULTIPLE = 64
_SMALL = 4_000_000  # weights
Positions = Literal["learned", "rotary", "alibi"]


class ModelConfig(Section):
    layers: Annotated[Count, Field(le=1000)] = 2
    """Transformer blocks."""
    heads: Count = 4
    """Per block."""
    width: Annotated[Count, Field(le=65_536)] = 64
    """Of the residual stream."""
    mlp_ratio: Annotated[Count, Field(le=64)] | None = None
    """The MLP's width, as a multiple of that; 4 by default."""
    context: Annotated[Count, Field(ge=16, le=10_000_000)] = 128
    """In tokens."""
    positions: Positions = "rotary"
    """`alibi` (arXiv 2108.12409) generalises best to longer problems, and prevents `export`."""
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

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not divisible by {self.heads} heads.")
        if self.positions == "rotary" and self.head_width % 2:
            raise ValueError("rotary positions need an even width for each head.")
        return self

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def slopes(self) -> list[float]:
        """What ALiBi takes from each head's attention scores for a token of distance."""
        return [2 ** (-8 * (head + 1) / self.heads) if self.positions == "alibi" else 0 for head in range(self.heads)]

    def with_vocabulary(self, tokens: int) -> "Architecture":
        """Complete the description, with a vocabulary padded to a multiple of 64, as nanoGPT's is."""
        padded = tokens + -tokens % _VOCABULARY_MULTIPLE
        return Architecture(**self.model_dump(), vocabulary=padded, hidden=(self.mlp_ratio or 4) * self.width)


class Architecture(ModelConfig):
    """The defaults are GPT-2's, and most differ only in models that others trained."""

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

    @property
    def is_small(self) -> bool:
        """Whether its products are too short to be split among a CPU's cores."""
        in_a_block = self.width * (4 * self.width + 2 * self.hidden)
        return self.layers * in_a_block + self.width * self.vocabulary <= _SMALL
