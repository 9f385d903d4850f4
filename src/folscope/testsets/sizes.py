"""The `eval` section of a config."""

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from folscope.config.sections import Count, Natural, Section, listed
from folscope.store.standard_sets import DEEPEST_DYCK, MOST_BRACKET_TYPES

OptionalSets = Annotated[tuple[Literal["new-names", "new-schemas", "harder"], ...], BeforeValidator(listed)]


class Sizes(NamedTuple):
    examples: int
    per_rule: int
    dyck_strings: int


class EvalConfig(Section):
    folio: Path | None = None
    logicbench: Path | None = None
    examples: Annotated[Count, Field(ge=8, le=100_000)] | None = None
    per_rule: Annotated[Count, Field(le=2000)] | None = None
    dyck_strings: Annotated[Count, Field(ge=2, le=10_000)] | None = None
    dyck_types: Annotated[Count, Field(le=MOST_BRACKET_TYPES)] = 4
    dyck_depths: Annotated[Count, Field(le=DEEPEST_DYCK)] = 7
    conclusions: Annotated[Natural, Field(le=2000)] = 0
    contrasts: Annotated[Natural, Field(le=2000)] = 0
    nesting: Annotated[Natural, Field(le=2000)] = 0
    without: OptionalSets = ()

    def sizes(self, tokens: int) -> Sizes:
        """Those that are not set grow with the square root of the corpus, so that a small trial stays quick."""
        examples = self.examples or min(1000, max(16, math.isqrt(tokens) // 40))
        return Sizes(
            examples,
            self.per_rule or min(16, max(2, examples // 60)),
            self.dyck_strings or min(200, max(4, examples // 5)),
        )
