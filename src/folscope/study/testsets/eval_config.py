"""The `eval` section of a config."""

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from folscope.store.evalset import DEEPEST_DYCK, MOST_BRACKET_TYPES
from folscope.store.sections import Count, Natural, Section, listed

OptionalSets = Annotated[tuple[Literal["new-names", "new-schemas", "harder"], ...], BeforeValidator(listed)]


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
