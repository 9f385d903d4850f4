"""The `probes` section of a config."""

from typing import Annotated, Literal

from pydantic import Field

from folscope.config.extensions import References
from folscope.config.sections import Count, Natural, Section, added

Points = Annotated[Natural, Field(le=100_000)]


class ProbesConfig(Section):
    """Each list of probes runs at step 0 and at its own number of log-spaced steps. With 0 it never runs.

    The expensive ones are stored under the name that they were released with.
    """

    cheap: References = ("loss", "dyck", "circuits")
    expensive: References = Field(default=("dyck-controls", "pairs", "generation", "knockout", "samples"), alias="dear")
    cheap_points: Points = 60
    expensive_points: Points = Field(default=12, alias="dear_points")
    first_step: Count = added(1)
    precision: Literal["fp32", "native"] = added("fp32")  # native is bf16 on a CPU that has it
