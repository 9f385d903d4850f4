"""What the tasks on formulas share: their tags, and the forms that they never train on."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from folscope.data.definition import Tags
from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic import skeleton
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Compound, Formula, Quantified, Statement
from folscope.logic.inputs.statement_files import statements_in
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed
from folscope.logic.syntax.renaming import Renaming


def tags_of(*formulas: Formula) -> dict[str, int | str]:
    """Return the sizes by which problems are selected and accuracy is broken down."""
    return {
        "connectives": f.operators(*formulas),
        "depth": max(map(f.depth, formulas)),
        "atoms": len({atom.name for atom in f.atoms(*formulas)}),
        "quantifiers": sum(type(node) is Quantified for node in f.nodes(*formulas)),
    }


def nestings(*formulas: Formula) -> list[Tags]:
    """List each pair of connectives in which the `outer` stands directly over the `inner`."""
    compounds = (node for node in f.nodes(*formulas) if type(node) is Compound)
    pairs = {(node.op, part.op) for node in compounds for part in node.parts if type(part) is Compound}
    return [{"outer": outer, "inner": inner} for outer, inner in sorted(pairs)]


def form_of(statement: Statement) -> int:
    """Hash a statement without regard to names, to the order of premises and operands, or to ⊨ for →."""
    return skeleton.key(statement.map(spaced.binary))


def forms_in(path: Path, forms_of: Callable[[Statement], list[int]] | None = None) -> Iterator[int]:
    """Yield the forms in a user's file of statements."""
    for line, _, reading in statements_in(path):
        if isinstance(reading, Malformed):
            raise InputError(f"{path}:{line}: {reading}")
        try:
            yield from (forms_of or _forms_of)(reading.statement)
        except spaced.Inexpressible as error:
            raise InputError(f"{path}:{line}: no problem has the form of this statement, as {error}.") from None


def _forms_of(statement: Statement) -> list[int]:
    """List the forms of a statement and of its links, both as written and as the model would be given them."""
    parts = [statement, *spaced.links(statement)]
    forms = list(map(form_of, parts))
    for part in parts:
        with suppress(spaced.Inexpressible):
            forms.append(form_of(Renaming.of(part, spaced.WHOLE).statement))
    return forms


def is_held_out(statement: Statement) -> bool:
    """Tell whether a statement is one of the study's held-out rules, or a link of one.

    Terms, quantifiers, and brackets within a run of ∧, ∨ or ⊕ make no difference.
    """
    return _held_out_rules().found_in(statement.map(_unbracketed)) is not None


@cache
def _held_out_rules() -> skeleton.Ban:
    banned = []
    for name, rule in catalogue().items():
        for form in rule.forms if rule.held_out else ():
            parts = [form.map(spaced.binary), form.ends, *spaced.links(form)]
            banned += [(name, part.map(_unbracketed)) for part in parts]
    return skeleton.Ban(banned)


def _unbracketed(formula: Formula) -> Formula:
    formula = f.map_parts(formula, _unbracketed)
    if type(formula) is not Compound or formula.op not in (f.AND, f.OR, f.XOR):
        return formula
    return Compound(formula.op, tuple(operand for part in formula.parts for operand in f.operands(part, formula.op)))
