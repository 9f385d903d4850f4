"""The probes that earlier releases had, and the probe that took each one's place. Their stored records stay."""

from collections.abc import Sequence
from typing import Any

from folscope.errors import InputError
from folscope.store.extensions import is_built_in

SUCCESSORS = {"generation": "accuracy", "conclusions": "accuracy", "contrasts": "pairs", "ablation": "knockout"}


def refuse_retired(name: str) -> None:
    if name in SUCCESSORS:
        raise InputError(f'The probe "{name}" is retired. Use "{SUCCESSORS[name]}".')


def with_successors(references: Sequence[Any], beside: Sequence[Any] = ()) -> list[Any]:
    """A successor is left out if a user's probe, here or `beside`, has its name."""
    taken = {_name_of(reference) for reference in [*references, *beside] if not is_built_in(reference)}
    today: list[Any] = []
    for reference in references:
        successor = SUCCESSORS.get(reference) if is_built_in(reference) else None
        if successor not in taken and (successor or reference) not in today:
            today.append(successor or reference)
    return today


def _name_of(reference: Any) -> str:
    return reference.rpartition(":")[2] if isinstance(reference, str) else getattr(reference, "__name__", "")
