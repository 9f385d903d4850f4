"""Each claim in words, and its verdict on a set of runs."""

from collections.abc import Sequence
from typing import NamedTuple

from folscope.analysis import claims
from folscope.analysis.arms import Arm
from folscope.analysis.evidence import Evidence

CLAIMS = {
    claims.follows: "Validation loss and loss on FOLIO follow training loss.",
    claims.dyck: "Training on FOL alone generalises to Dyck languages.",
    claims.staircase: "Dyck loss falls in several distinct steps.",
    claims.early: "Two transitions come in the first tenth of the warm-up.",
    claims.inversion: "For a stretch after those, shallow Dyck costs more than deep Dyck.",
    claims.late_drop: "The last drop in raw Dyck loss vanishes when normalised.",
    claims.brackets_first: "Bracket loss drops in two stages, and before that of ∧ and ∨.",
    claims.brackets_dyck: "Those stages coincide with the first two Dyck transitions.",
    claims.overfit: "Loss on held-out rules rises again after the second transition.",
    claims.overfit_inversion: "That rise begins with the third transition and the inversion.",
    claims.copying: "OV copying appears early, mostly in layer 0.",
    claims.prefix: "Prefix matching and QK positivity come later, in deeper layers.",
    claims.priming: "Priming on prose leaves Dyck loss higher.",
}


class Judged(NamedTuple):
    name: str
    claim: str
    test: str
    readings: list[tuple[str, Evidence]]


def judge(arms: Sequence[Arm]) -> list[Judged]:
    """A run that has not finished could still show anything, so it does not count."""
    experiment = claims.Experiment([run for run in arms[0].runs if run.finished], arms[1:])
    return [
        Judged(test.__name__.replace("_", "-"), claim, " ".join((test.__doc__ or "").split()), list(test(experiment)))
        for test, claim in CLAIMS.items()
    ]
