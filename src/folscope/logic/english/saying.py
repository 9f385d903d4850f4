"""Statements written as English."""

from contextlib import suppress
from typing import Literal, NamedTuple

from folscope.logic import formula as f
from folscope.logic.english.phrases import name_of, phrase_of
from folscope.logic.english.wordings import SUBJECT, Row, fixed, grammar
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified, Statement


class TooDeep(ValueError):
    """No wording says the formula clearly."""


class _Place(NamedTuple):
    """Where a part stands. In "everyone who …", x is the subject, and nothing else can refer to it."""

    wording: int
    subject: str | None = None
    x: Literal["free", "bound", "unnamed"] = "free"


def say(statement: Statement, wording: int = 0) -> str:
    """Write a statement in one of the wordings, or raise `TooDeep`."""
    if has_two_xs(statement):
        raise TooDeep
    place = _Place(wording)
    if statement.sides:
        first, *later = (_said("sentence", side, place) for side in statement.sides)
        sentences = [first, *(f"{fixed('equivalently')[wording]} {side}" for side in later)]
    elif statement.premises:
        sentences = [sentence for premise in statement.premises for sentence in _sentences(premise, place)]
        for number, conclusion in enumerate(statement.conclusions):
            first, *later = _sentences(conclusion, place)
            sentences += [f"{fixed('thence' if number else 'therefore')[wording]} {first}", *later]
    elif len(statement.conclusions) == 1:
        sentences = _sentences(statement.conclusions[0], place)
    else:
        raise TooDeep
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def has_two_xs(statement: Statement) -> bool:
    """Tell whether x is both bound and free. Beside "someone", a reader would take "this person" to refer back."""
    is_quantified = any(isinstance(node, Quantified) for node in f.nodes(*statement.formulas))
    return is_quantified and any("x" in f.free_terms(formula) for formula in statement.formulas)


def can_say(statement: Statement) -> bool:
    try:
        return bool(say(statement))
    except TooDeep:
        return False


def _sentences(formula: Formula, place: _Place) -> list[str]:
    """Say a formula in one clause, or a conjunction that does not fit in one in a sentence for each part."""
    with suppress(TooDeep):
        return [_said("clause", formula, place)]
    first, *later = (_said("sentence", part, place) for part in f.operands(formula, f.AND))
    return [first, *(f"{fixed('also')[place.wording]} {part}" for part in later)]


def _said(level: str, formula: Formula, place: _Place) -> str:
    if level in ("atom", "literal"):
        return _literal(formula, place, may_deny=level == "literal")
    if level == "affirmed":  # "everyone is not tall" could mean two things
        if any(f.has_op(node, f.NOT) for node in f.nodes(formula)):
            raise TooDeep
        level = "verbs"
    for row in grammar()[level]:
        parts: dict[str, Formula] = {}
        if row.form and _fits(row.form, formula, parts):
            with suppress(TooDeep):
                return _filled(row, formula, parts, place)
    raise TooDeep


def _fits(form: Formula, formula: Formula, parts: dict[str, Formula]) -> bool:
    """Tell whether a formula has a form, and note in `parts` what each letter of the form stands for."""
    if isinstance(form, Atom):
        parts[form.name] = formula
        return True
    if isinstance(form, Compound) and isinstance(formula, Compound):
        is_alike = form.op == formula.op and len(form.parts) == len(formula.parts)
        return is_alike and all(_fits(one, other, parts) for one, other in zip(form.parts, formula.parts, strict=True))
    if isinstance(form, Quantified) and isinstance(formula, Quantified):
        return form[:2] == formula[:2] and _fits(form.body, formula.body, parts)
    return form == formula


def _filled(row: Row, formula: Formula, parts: dict[str, Formula], place: _Place) -> str:
    text, slots = row.texts[place.wording], {}
    if isinstance(row.form, Quantified):
        if place.x != "free":
            raise TooDeep
        is_general = row.levels["A"] == "claim"
        place = place._replace(x="bound") if is_general else place._replace(subject="x", x="unnamed")
    elif f"{{{SUBJECT}}}" in text:
        subject = next((term for atom in f.atoms(formula) for term in atom.terms), None)
        if subject is None:
            raise TooDeep
        slots[SUBJECT], place = _term(subject, place), place._replace(subject=str(subject))
    return text.format_map(slots | {letter: _said(row.levels[letter], part, place) for letter, part in parts.items()})


def _literal(formula: Formula, place: _Place, may_deny: bool) -> str:
    is_denied = may_deny and f.has_op(formula, f.NOT)
    atom = f.operands(formula, f.NOT)[0] if is_denied else formula
    if not isinstance(atom, Atom) or atom.name == f.EQUALS or atom.terms[:1] != (place.subject,) or atom.terms[2:]:
        raise TooDeep
    phrase = phrase_of(atom.name, len(atom.terms))
    return " ".join([phrase.denied if is_denied else phrase.affirmed, *(_term(term, place) for term in atom.terms[1:])])


def _term(term: f.Term, place: _Place) -> str:
    if isinstance(term, Applied) or (term == "x" and place.x == "unnamed"):
        raise TooDeep
    return fixed(place.x)[place.wording] if term == "x" else name_of(term)
