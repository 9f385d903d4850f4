"""Pretrain GPT-2 on machine-verified first-order logic, and measure what is learned when.

These names are the public Python interface. Everything else may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from folscope.analysis.curves import Curve
    from folscope.analysis.verdicts import Experiment
    from folscope.api.functions import open_run, open_sweep, run, score, sweep
    from folscope.api.results import Run, Sweep
    from folscope.detector.phases import transitions
    from folscope.errors import InputError, Untestable
    from folscope.probes.interface import probe
    from folscope.probes.subject import Subject
    from folscope.store.declarations import Metric
    from folscope.store.records import Record
    from folscope.tasks.definition import Example, task

__all__ = [
    "Curve",
    "Example",
    "Experiment",
    "InputError",
    "Metric",
    "Record",
    "Run",
    "Subject",
    "Sweep",
    "Untestable",
    "open_run",
    "open_sweep",
    "probe",
    "run",
    "score",
    "sweep",
    "task",
    "transitions",
]
_HOMES = {
    "Curve": "analysis.curves",
    "Example": "tasks.definition",
    "task": "tasks.definition",
    "Experiment": "analysis.verdicts",
    "InputError": "errors",
    "Metric": "store.declarations",
    "Record": "store.records",
    "Run": "api.results",
    "Subject": "probes.subject",
    "Sweep": "api.results",
    "Untestable": "errors",
    "probe": "probes.interface",
    "transitions": "detector.phases",
}


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'folscope' has no attribute {name!r}")
    return getattr(import_module(f"folscope.{_HOMES.get(name, 'api.functions')}"), name)


def __dir__() -> list[str]:
    return list(__all__)
