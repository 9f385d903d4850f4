"""The `probes` section of a config."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from folscope.config.extensions import References, is_built_in
from folscope.config.sections import Count, Natural, Section
from folscope.store.retired_probes import refuse_retired

Points = Annotated[Natural, Field(le=100_000)]


class ProbesConfig(Section):
    """Each list of probes runs at step 0 and at its own number of log-spaced steps. With 0 it never runs."""

    retired_keys: ClassVar[Mapping[str, str]] = {
        "dear": "Use probes.expensive.",
        "dear_points": "Use probes.expensive_points.",
    }

    cheap: References = ("accuracy", "loss", "dyck", "circuits")
    expensive: References = ("dyck-controls", "pairs", "knockout", "samples")
    cheap_points: Points = 60
    expensive_points: Points = 12
    first_step: Count = 1
    precision: Literal["fp32", "native"] = "fp32"  # native is bf16 on a CPU that has it

    @model_validator(mode="after")
    def _none_is_retired(self) -> Self:
        for name in filter(is_built_in, self.cheap + self.expensive):
            refuse_retired(name)
        return self
