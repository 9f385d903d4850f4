"""The descriptions of the test sets that folscope makes."""

from collections.abc import Mapping
from itertools import product

from folscope.store.evalset import EvalSet, SetDescription, TextExample

MOST_BRACKET_TYPES, DEEPEST_DYCK = 4, 12


def dyck_name(types: int, depth: int, variant: str = "bare") -> str:
    return f"dyck-{types}-{depth}" if variant == "bare" else f"dyck-{types}-{depth}-{variant}"


_DYCK = {
    dyck_name(types, depth, variant): SetDescription.model_validate(
        {"family": "dyck", "bracket_types": types, "depth": depth, "variant": variant}
        | {"label": f"Dyck strings with k = {types} and m = {depth}, {variant}"}
    )
    for types, depth, variant in product(
        range(1, MOST_BRACKET_TYPES + 1), range(1, DEEPEST_DYCK + 1), ["bare", "matched", "filled", "merged"]
    )
}

STANDARD_SETS = {
    "test": SetDescription(family="problems", label="new problems"),
    "seen": SetDescription(family="problems", label="trained problems"),
    "validation": SetDescription(label="validation", by_complexity=True),
    "by-rule": SetDescription(label="trained rules", by_rule=True),
    "held-out": SetDescription(label="held-out rules", by_rule=True, held_out=True),
    "new-names": SetDescription(label="new names"),
    "new-schemas": SetDescription(label="new schemas", by_complexity=True),
    "harder": SetDescription(label="harder schemas", by_complexity=True),
    "harder-deep": SetDescription(label="deep schemas", by_complexity=True),
    "harder-flat": SetDescription(label="flat schemas as long as the deep ones", by_complexity=True),
    "folio": SetDescription(label="FOLIO", outside=True),
    "logicbench": SetDescription(label="LogicBench", outside=True, by_rule=True),
    "statements": SetDescription(label="your statements", outside=True, by_rule=True),
    "pairs": SetDescription(family="pairs", label="minimal pairs of trained rules"),
    "pairs-held-out": SetDescription(family="pairs", label="minimal pairs of held-out rules", held_out=True),
    "contrasts": SetDescription(family="contrasts", label="contrasts of trained rules"),
    "contrasts-held-out": SetDescription(family="contrasts", label="contrasts of held-out rules", held_out=True),
    "conclusions": SetDescription(family="conclusions", label="trained rules", by_rule=True),
    "conclusions-held-out": SetDescription(family="conclusions", label="held-out rules", by_rule=True, held_out=True),
    "conclusions-random": SetDescription(family="conclusions", label="random statements"),
    "conclusions-new-names": SetDescription(family="conclusions", label="trained rules with new names"),
    "conclusions-new-schemas": SetDescription(family="conclusions", label="new schemas"),
    "conclusions-folio": SetDescription(family="conclusions", label="FOLIO", outside=True),
    "new-wordings": SetDescription(label="new wordings"),
    "conclusions-new-wordings": SetDescription(family="conclusions", label="trained rules in new wordings"),
    "formulas-validation": SetDescription(label="validation, as formulas"),
    "formulas-conclusions": SetDescription(family="conclusions", label="trained rules as formulas", by_rule=True),
    "formulas-contrasts": SetDescription(family="contrasts", label="contrasts of trained rules as formulas"),
    "formulas-contrasts-held-out": SetDescription(
        family="contrasts", label="contrasts of held-out rules as formulas", held_out=True
    ),
    "nesting": SetDescription(family="nesting", label="nested formulas"),
} | _DYCK


def dyck_sets(
    sets: Mapping[str, SetDescription], several_types: bool, variant: str = "bare"
) -> dict[str, SetDescription]:
    """Those with round brackets only, or the others."""
    return {
        name: description
        for name, description in sets.items()
        if description.variant == variant and (description.bracket_types != 1) == several_types
    }


def standard_set(name: str, examples: list[TextExample], notation: str | None = None) -> EvalSet:
    return EvalSet(name, STANDARD_SETS[name].model_copy(update={"notation": notation}), examples)
