"""The `probes` section of a config."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from folscope.store.extensions import References, is_built_in
from folscope.store.migrations import refuse_retired
from folscope.store.sections import Count, Natural, Section

Points = Annotated[Natural, Field(le=100_000)]


class ProbesConfig(Section):
    """Each list of probes runs at step 0 and at its own number of log-spaced steps. With 0 it never runs."""

    retired_keys: ClassVar[Mapping[str, str]] = {
        "dear": "Use probes.expensive.",
        "dear_points": "Use probes.expensive_points.",
    }

    cheap: References = ("accuracy", "loss", "dyck", "circuits")
    """Probes to run often. One added on resuming catches up on snapshots."""
    expensive: References = ("dyck-controls", "pairs", "knockout", "samples")
    """Probes to run less often."""
    cheap_points: Points = 60
    """Log-spaced steps besides step 0; 0 disables."""
    expensive_points: Points = 12
    """Likewise."""
    first_step: Count = 1
    """Where log spacing begins, for snapshots too."""
    tries: Annotated[Count, Field(le=1024)] = 16
    """Samples of each problem for `pass_at_k`, which has a curve for each power of 2 up to this."""
    precision: Literal["fp32", "native"] = "fp32"
    """`native` uses a CPU's bf16: about three times as fast, with errors near 0.003 nats per token."""

    @model_validator(mode="after")
    def _none_is_retired(self) -> Self:
        for name in filter(is_built_in, self.cheap + self.expensive):
            refuse_retired(name)
        return self
