"""The public Python interface. Everything not named here may change between releases."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from folscope.analysis.phases import transitions
    from folscope.errors import InputError
    from folscope.experiment.api import Run, open_run, score
    from folscope.store.records import Record

__all__ = ["InputError", "Record", "Run", "open_run", "score", "transitions"]
_HOMES = {"InputError": "errors", "Record": "store.records", "transitions": "analysis.phases"}


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'folscope' has no attribute {name!r}")
    return getattr(import_module(f"folscope.{_HOMES.get(name, 'experiment.api')}"), name)
