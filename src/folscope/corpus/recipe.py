"""The `corpus` section of a config."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from folscope.config.sections import Count, Names, Natural, Range, Section
from folscope.logic.printer import Notation
from folscope.logic.truth_table import MAX_ATOMS


class CorpusConfig(Section):
    seed: Natural | None = None
    tokens: Annotated[Count, Field(ge=10_000, le=10**12)] = 20_000_000
    workers: Annotated[Count, Field(le=1024)] | None = None
    shard_tokens: Annotated[Count, Field(ge=10_000, le=100_000_000)] = 4_000_000
    tokenizer: Literal["logic", "gpt2"] = "logic"
    tokenizer_file: Path | None = None
    vocabulary: Annotated[Count, Field(ge=320, le=1_000_000)] = 8192
    notation: Literal["plain", "study", "english"] = "plain"
    chains: bool = True
    lexicon: Path | None = None
    predicates: Count | None = None
    names: Count | None = None
    zipf: Annotated[float, Field(ge=0, le=1.5)] = 0.0
    rules: Path | None = None
    written: Path | None = None
    held_out: Names | None = None
    mixture: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    balance: Literal["study", "even"] = "even"
    schemas: Annotated[Count, Field(le=10_000_000)] | None = None
    proofs: Annotated[Count, Field(le=1_000_000)] | None = None
    variables: Range = (1, 8)
    depth: Range = (1, 4)
    operands: Annotated[int, Field(ge=2, le=8)] = 4

    @model_validator(mode="after")
    def _formulas_exist(self) -> Self:
        if self.variables[0] < 1 or self.variables[1] > MAX_ATOMS:
            raise ValueError(f"variables must lie between 1 and {MAX_ATOMS}.")
        if self.depth[0] < 1 or self.depth[1] > 8:
            raise ValueError("depth must lie between 1 and 8.")
        if self.variables[0] >= self.operands ** self.depth[1] or self.depth[0] > self.variables[1] + 3:
            raise ValueError("no formula that simplifies has these variables, depth and operands. Widen one.")
        if self.tokens > 100_000 * self.shard_tokens:
            raise ValueError("this makes over 100,000 shards. Raise shard_tokens.")
        return self

    @property
    def signs(self) -> Notation:
        """The notation of the schemas. English is written from plain ones."""
        return "plain" if self.notation == "english" else self.notation

    @property
    def random_schemas(self) -> int:
        """By default as many for each token as the study has."""
        return self.schemas or max(200, round(self.tokens * 450_000 / 2.67e9))

    @property
    def proof_schemas(self) -> int:
        return self.proofs or max(20, round(self.tokens * 10_000 / 2.67e9))
