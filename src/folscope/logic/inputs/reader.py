"""Logic as people and language models write it.

`parser.parse` stays strict, since it judges what a trained model writes. Whatever it reads means the same here, unless
a quantifier, a call or a second kind of arrow shows that something else was meant. Each such reading comes with a note.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.english import parsing
from folscope.logic.formula import Compound, Formula, Quantified, Statement
from folscope.logic.inputs import doubts, tptp
from folscope.logic.inputs.spellings import CALLS, LIST_DASH, TYPE, Respelt, as_english, respelt, with_function_atoms
from folscope.logic.syntax.parser import MAX_LENGTH, Dialect, Malformed, parse, textbook_atom, uniquely
from folscope.logic.syntax.printer import show


class Read(NamedTuple):
    """A statement as it was read, with notes on anything in it that its writer may have meant otherwise."""

    statement: Statement
    notes: list[str]
    source: doubts.Source | None = None  # what other readings start from. English has only one


class MalformedText(Malformed):
    """A fault in one of several texts, which is `text`."""

    def __init__(self, error: Malformed, text: str) -> None:
        super().__init__(error.cause, error.column)
        self.text = text


def read(text: str) -> Read:
    """Read one statement in any spelling, or in English, or raise `Malformed`."""
    return read_together([text])[0]


def read_together(texts: Sequence[str]) -> list[Read]:
    """Read the parts of one problem. If one has a textbook's atoms, such as Lxy, then so have the others.

    Beside Hx, the atom Hm(b) is H(m(b)).
    """
    spellings = list(map(_spelling, texts))
    statements = [_parsed(text, spelling, Dialect.FULL) for text, spelling in zip(texts, spellings, strict=True)]
    is_textbook = any(map(_has_textbook_atoms, statements))
    dialect = Dialect.TEXTBOOK if is_textbook else Dialect.FULL
    bare_atoms = [textbook_atom(atom.name) for one in statements for atom in f.atoms(*one.formulas) if not atom.terms]
    predicates = {atom.name for atom in bare_atoms if is_textbook and len(atom.terms) == 1}
    reads = []
    for text, spelling, plain in zip(texts, spellings, statements, strict=True):
        if spelling.is_english:
            reads.append(Read(plain, [f"read as {show(plain)}"]))
            continue
        source = doubts.Source(with_function_atoms(spelling.text, predicates), dialect, bool(LIST_DASH.match(text)))
        statement = _parsed(text, Respelt(source.text, spelling.columns), dialect) if is_textbook else plain
        notes = [] if statement == plain else [f"read as {show(statement)}"]
        notes += [f"{name} binds nothing" for name in dict.fromkeys(_vacuous(statement))]
        if source.had_dash:
            notes.append("the first dash is read as a bullet. For a negation, write ¬")
        notes += doubts.of_names(statement) + doubts.of_signs(source.text, statement, dialect)
        reads.append(Read(statement, notes, source))
    return reads


def is_english(text: str) -> bool:
    """Tell whether a text is English. Some formulas are all words too, such as "for all x Px"."""
    if len(text) > MAX_LENGTH or not parsing.looks_english(text):
        return False
    try:
        parse(respelt(text).text, Dialect.FULL)
    except Malformed:
        return True
    return False


def _spelling(text: str) -> Respelt:
    as_typed = Respelt(text, list(range(1, min(len(text), MAX_LENGTH) + 1)))
    if len(text) > MAX_LENGTH:
        return as_typed
    if tptp.begins(text):
        raise MalformedText(Malformed("this is TPTP, which is read only as a whole file"), text)
    with suppress(Malformed):
        statement = parse(text)
        has_words = text.lstrip().lower().startswith("therefore,") or TYPE.search(text)
        if not (has_words or _calls_connective(statement) or any(len(name) > 2 for name in _vacuous(statement))):
            return as_typed
    if is_english(text):
        return as_english(text)
    try:
        return respelt(text)
    except Malformed as error:
        raise MalformedText(error, text) from None


def _parsed(text: str, spelling: Respelt, dialect: Dialect) -> Statement:
    try:
        return parsing.read(spelling.text).statement if spelling.is_english else parse(spelling.text, dialect)
    except Malformed as error:
        raise MalformedText(Malformed(error.cause, spelling.column(error.column)), text) from None


def _quantifiers(statement: Statement) -> list[Quantified]:
    return [node for node in f.nodes(*statement.formulas) if isinstance(node, Quantified)]


def _vacuous(statement: Statement) -> list[str]:
    """List the quantifiers that bind nothing, each as in ∀x."""
    vacuous: list[str] = []

    def free_terms(node: Formula) -> set[str]:
        if isinstance(node, Compound):
            return set().union(*map(free_terms, node.parts))
        if not isinstance(node, Quantified):
            return f.free_terms(node)
        only_one = uniquely(node)
        variable, inside = (only_one or node).variable, free_terms((only_one or node).body)
        if variable not in inside:
            vacuous.append(node.quantifier + variable)
        return inside - {variable}

    for formula in statement.formulas:
        free_terms(formula)
    return vacuous


def _calls_connective(statement: Statement) -> bool:
    """Tell whether a connective is written as a call: And(p, q), or Not(p) beside p, with no bound variable."""
    atoms = f.atoms(*statement.formulas)
    bound = {node.variable for node in _quantifiers(statement)}
    propositions = {atom.name for atom in atoms if not atom.terms}
    return any(
        len(atom.terms) > 1 or propositions.intersection(atom.terms)
        for atom in atoms
        if atom.name.lower() in CALLS and bound.isdisjoint(atom.terms)
    )


def _has_textbook_atoms(statement: Statement) -> bool:
    """Tell whether a bare name has the variable of a quantifier that would bind nothing, or only known terms."""
    known = {node.variable for node in _quantifiers(statement)}
    known |= {str(term) for atom in f.atoms(*statement.formulas) if atom.name == f.EQUALS for term in atom.terms}
    unused = {name[1:] for name in _vacuous(statement)}
    split = (textbook_atom(atom.name) for atom in f.atoms(*statement.formulas) if not atom.terms)
    return any(atom.terms and (unused.intersection(atom.terms) or known.issuperset(atom.terms)) for atom in split)
