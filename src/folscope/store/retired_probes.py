"""The probes that earlier releases had, and the probe that took each one's place. Their stored records stay."""

from folscope.errors import InputError

SUCCESSORS = {"generation": "accuracy", "conclusions": "accuracy", "contrasts": "pairs", "ablation": "knockout"}


def refuse_retired(name: str) -> None:
    if name in SUCCESSORS:
        raise InputError(f'The probe "{name}" is retired. Use "{SUCCESSORS[name]}".')
