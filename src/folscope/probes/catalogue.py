"""The probes by name, and a user's own from a file."""

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from folscope.errors import InputError
from folscope.probes import circuits, dyck, generation, knockout, loss, noise, pairs
from folscope.probes.subject import Measure
from folscope.settings import suggestion

SAMPLES = "samples"


@dataclass(frozen=True)
class Probe:
    """`baseline` is measured once, and stored as the probe NAME-baseline. `needs` is its least material."""

    name: str
    measure: Measure
    baseline: Measure | None = None
    needs: Literal["nothing", "statements", "corpus"] = "nothing"
    reads_heads: bool = False


BUILT_IN = [
    Probe("loss", loss.measure, loss.baseline, "statements"),
    Probe("dyck", dyck.measure, dyck.baseline, "corpus"),
    Probe("dyck-controls", dyck.measure_controls, dyck.baseline_controls, "corpus"),
    Probe("pairs", pairs.measure, pairs.baseline, "corpus"),
    Probe("generation", generation.measure, needs="statements"),
    Probe("circuits", circuits.measure, circuits.baseline, reads_heads=True),
    Probe("knockout", knockout.measure, needs="statements", reads_heads=True),
    Probe("noise", noise.measure, needs="corpus"),
    Probe(SAMPLES, lambda _: (), needs="statements"),  # it stores each token's loss, and no records
]


def find(wanted: str | Measure) -> Probe:
    """A built-in probe's name, "FILE.py:function", or a function."""
    known = {probe.name: probe for probe in BUILT_IN}
    if isinstance(wanted, str):
        file, _, name = wanted.rpartition(":")
        if not file:
            if wanted not in known:
                raise InputError(f'There is no probe "{wanted}". {suggestion(wanted, known)}')
            return known[wanted]
        if not Path(file).is_file():
            raise InputError(f"{file}: no such file.")
        function = runpy.run_path(file).get(name)
        if not callable(function):
            raise InputError(f'{file}: has no function "{name}".')
    else:
        function, name = wanted, getattr(wanted, "__name__", "")
    if name in (*known, "train") or not name.isidentifier():
        raise InputError(f'A probe is named after its function, and "{name}" is taken or not a name. Rename it.')
    return Probe(name, function)
