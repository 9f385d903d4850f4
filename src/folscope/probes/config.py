"""The `probes` section of a config."""

from typing import Annotated

from pydantic import Field

from folscope.settings import Names, Natural, Section


class ProbesConfig(Section):
    """Each list of probes runs at step 0 and at its own number of log-spaced steps. With 0 it never runs."""

    cheap: Names = ("loss", "dyck", "circuits")
    dear: Names = ("dyck-controls", "pairs", "generation", "knockout", "samples")
    cheap_points: Annotated[Natural, Field(le=100_000)] = 60
    dear_points: Annotated[Natural, Field(le=100_000)] = 12
