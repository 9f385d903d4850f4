"""The `corpus` and `eval` sections of a config."""

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from folscope.logic.solvers.truth_table import MAX_ATOMS
from folscope.logic.syntax.printer import Notation
from folscope.store.evalset import DEEPEST_DYCK, MOST_BRACKET_TYPES
from folscope.store.sections import Count, Names, Natural, Range, Section, listed

OptionalSets = Annotated[tuple[Literal["new-names", "new-schemas", "harder"], ...], BeforeValidator(listed)]


class CorpusConfig(Section):
    seed: Natural | None = None
    """Seeds the corpus and test sets."""
    tokens: Annotated[Count, Field(ge=10_000, le=10**12)] = 20_000_000
    """Its size."""
    workers: Annotated[Count, Field(le=1024)] | None = None
    """Processes; by default all cores, for a large corpus."""
    shard_tokens: Annotated[Count, Field(ge=10_000, le=100_000_000)] = 4_000_000
    """Tokens per shard."""
    tokenizer: Literal["logic", "gpt2"] = "logic"
    """`gpt2` is downloaded."""
    tokenizer_file: Path | None = None
    """Your own byte-level `tokenizer.json`, with `<|endoftext|>`."""
    vocabulary: Annotated[Count, Field(ge=320, le=1_000_000)] = 8192
    """Maximum size of the `logic` tokenizer."""
    notation: Literal["plain", "study", "english"] = "plain"
    """How statements are written."""
    chains: bool = True
    """Show each step of a simplification."""
    lexicon: Path | None = None
    """Your own words."""
    predicates: Count | None = None
    """Train on only this many (at least 16), and a sixteenth as many relations."""
    names: Count | None = None
    """Likewise for constants."""
    zipf: Annotated[float, Field(ge=0, le=1.5)] = 0.0
    """Zipf exponent of word frequencies, up to 1.5."""
    rules: Path | None = None
    """Your own rules."""
    written: Path | None = None
    """A folder from `folscope write`."""
    held_out: Names | None = None
    """Rules to hold out; by default the study's seven."""
    mixture: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    """Token shares by rule. Other rules divide the rest."""
    balance: Literal["study", "even"] = "even"
    """Rules get equally many examples, or the study's shares."""
    schemas: Annotated[Count, Field(le=10_000_000)] | None = None
    """Random schemas; by default 450,000 per 2.67B tokens, at least 200."""
    proofs: Annotated[Count, Field(le=1_000_000)] | None = None
    """Proof schemas; by default 10,000 per 2.67B tokens, at least 20."""
    variables: Range = (1, 8)
    """Per random schema, up to 16."""
    depth: Range = (1, 4)
    """Likewise, up to 8."""
    operands: Annotated[int, Field(ge=2, le=8)] = 4
    """Per connective, up to 8."""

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
        """The number of random schemas, by default as many for each token as the study has."""
        return self.schemas or max(200, round(self.tokens * 450_000 / 2.67e9))

    @property
    def proof_schemas(self) -> int:
        return self.proofs or max(20, round(self.tokens * 10_000 / 2.67e9))


class Sizes(NamedTuple):
    examples: int
    per_rule: int
    dyck_strings: int


class EvalConfig(Section):
    folio: Path | None = None
    """A path, or `download`."""
    logicbench: Path | None = None
    """Likewise."""
    examples: Annotated[Count, Field(ge=8, le=100_000)] | None = None
    """Size of `validation` and `logicbench` (`new-*` half, `harder` a quarter). Default: √tokens/40, in 16–1,000."""
    per_rule: Annotated[Count, Field(le=2000)] | None = None
    """Size of `by-rule` (`pairs`: twice; held-out rules: four times). Default: examples/60, in 2–16."""
    dyck_strings: Annotated[Count, Field(ge=2, le=10_000)] | None = None
    """Per Dyck set (`-filled`: a quarter). Default: examples/5, in 4–200."""
    dyck_types: Annotated[Count, Field(le=MOST_BRACKET_TYPES)] = 4
    """The largest k."""
    dyck_depths: Annotated[Count, Field(le=DEEPEST_DYCK)] = 7
    """The largest m."""
    conclusions: Annotated[Natural, Field(le=2000)] = 0
    """Statements per rule in `conclusions`."""
    contrasts: Annotated[Natural, Field(le=2000)] = 0
    """Contrasts per rule."""
    nesting: Annotated[Natural, Field(le=2000)] = 0
    """Size of `nesting`."""
    without: OptionalSets = ()
    """Skip any of `new-names`, `new-schemas` and `harder`."""

    def sizes(self, tokens: int) -> Sizes:
        """Return the sets' sizes. Unset ones grow with the square root of the corpus, so a small trial stays quick."""
        examples = self.examples or min(1000, max(16, math.isqrt(tokens) // 40))
        return Sizes(
            examples,
            self.per_rule or min(16, max(2, examples // 60)),
            self.dyck_strings or min(200, max(4, examples // 5)),
        )
