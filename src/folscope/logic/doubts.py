"""Notes on a statement that has a reading, but whose writer may have meant another."""

import re
from collections import defaultdict
from contextlib import suppress

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Statement
from folscope.logic.parser import Dialect, Malformed, parse
from folscope.logic.printer import show
from folscope.logic.prover import as_formula, is_valid

_DOT = re.compile(r"((?:[∀∃]!?|\b(?:forall|exists|FORALL|EXISTS)\s)\s*+\w[\w'’]*+\s*+)[.:]")
_SPELT = {"→": "[→⟶]|(?<![<-])--?>", "⇒": "[⇒⟹]|(?<![<=])==?>", "↔": "[↔⟷]|<-", "⇔": "[⇔⟺]|<=", "≡": "≡"}
_RIVALS = ["⇒→", "⇒↔", "⇔↔", "≡↔", "≡⇔"]
_TRUTHS = {"T": "true, write ⊤", "1": "true, write ⊤", "F": "false, write ⊥", "0": "false, write ⊥"}


def of_names(statement: Statement) -> list[str]:
    atoms = f.atoms(*statement.formulas)
    arities = defaultdict(set)
    for atom in atoms:
        arities[atom.name].add(len(atom.terms))
    propositions = sorted(name for name in arities if 0 in arities[name])
    functions = {term.function for atom in atoms for term in f.subterms(atom.terms) if isinstance(term, Applied)}
    compared = {term for atom in atoms if atom.name == f.EQUALS for term in atom.terms}

    notes = []
    for name in sorted(arities):
        if name in functions:
            notes.append(f"{name} is a predicate in one place and a function in another, and the two are unrelated")
        if len(arities[name]) > 1:
            counts = " and with ".join(map(str, sorted(arities[name])))
            notes.append(f"{name} is used with {counts} arguments, and these are unrelated")
    for name in propositions:
        if name in _TRUTHS:
            notes.append(f"{name} is read as a name. For {_TRUTHS[name]}")
        if re.fullmatch(r"[A-Zp-s](v[A-Zp-s])+", name):
            notes.append(f"{name} is read as one name. For a disjunction, write {' ∨ '.join(name[::2])}")
    if compared and propositions and not any(atom.terms for atom in atoms if atom.name != f.EQUALS):
        notes.append("= compares things. Between formulas, write ↔")
    return notes


def of_signs(text: str, statement: Statement, dialect: Dialect) -> list[str]:
    notes = []
    arrows = {sign for sign, spellings in _SPELT.items() if re.search(spellings, text)}
    if any(map(arrows.issuperset, _RIVALS)):
        notes.append(f"it has two kinds of arrow, and is read as {show(statement)}")
    if text.lstrip().startswith(("⊨", "∴")):
        notes.append("it has no premises. Any that it needs belong on the same line")
    if _dots_matter(text, statement, dialect):
        notes.append(f"a dot opens its quantifier's scope to the end, so this is read as {show(statement)}")
    return notes


def _dots_matter(text: str, statement: Statement, dialect: Dialect) -> bool:
    """Logicians let a dot open the scope to the end, and NLTK does not."""
    if _DOT.search(text):
        with suppress(Malformed):
            narrow = parse(_DOT.sub(r"\1 ", text), dialect)
            return narrow != statement and not is_valid(f.equivalence(as_formula(narrow), as_formula(statement)))
    return False
