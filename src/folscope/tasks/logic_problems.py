"""What the tasks on formulas share: their tags, and the forms that they never train on."""

from functools import cache

from folscope.logic import formula as f
from folscope.logic import skeleton, spaced
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Formula, Quantified, Statement
from folscope.logic.reader import read


def tags_of(*formulas: Formula) -> dict[str, int | str]:
    return {
        "connectives": f.operators(*formulas),
        "depth": max(map(f.depth, formulas)),
        "atoms": len({atom.name for atom in f.atoms(*formulas)}),
        "quantifiers": sum(type(node) is Quantified for node in f.nodes(*formulas)),
    }


def form_of(statement: Statement) -> int:
    """Equal for statements that differ in names, in the order of premises and operands, or in ⊨ for →."""
    return skeleton.key(statement.map(spaced.binary))


def forms_of(line: str) -> list[int]:
    """Of a user's statement, whole and link by link, both as it is written and as the model would be given it."""
    statement = read(line).statement
    parts = [statement, *spaced.links(statement)]
    forms = list(map(form_of, parts))
    for part in parts:
        try:
            forms.append(form_of(spaced.Renaming.of(part).statement))
        except spaced.Inexpressible:
            continue
    return forms


def is_held_out(statement: Statement) -> bool:
    """Whether it is one of the study's held-out rules, or a link of one, with or without terms and quantifiers."""
    return _held_out_rules().found_in(statement.map(spaced.binary)) is not None


@cache
def _held_out_rules() -> skeleton.Ban:
    forms = [(name, form) for name, rule in catalogue().items() if rule.held_out for form in rule.forms]
    return skeleton.Ban((name, part) for name, form in forms for part in [form.map(spaced.binary), *spaced.links(form)])
