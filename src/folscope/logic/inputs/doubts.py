"""A statement has one reading, but its writer may have meant another: notes on that, and the other readings."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Formula, Statement
from folscope.logic.inputs.spellings import ENTAILS, split_at_commas, with_function_atoms
from folscope.logic.solvers.prover import as_formula, is_valid, prove
from folscope.logic.syntax.parser import MAX_NESTING, Dialect, Malformed, parse
from folscope.logic.syntax.printer import show

_DOT = re.compile(r"((?:[∀∃]!?|\b(?:forall|exists|FORALL|EXISTS)\s)\s*+\w[\w'’]*+\s*+)[.:]")
_SPELT = {"→": "[→⟶]|(?<![<-])--?>", "⇒": "[⇒⟹]|(?<![<=])==?>", "↔": "[↔⟷]|<-", "⇔": "[⇔⟺]|<=", "≡": "≡"}
_RIVALS = ["⇒→", "⇒↔", "⇔↔", "≡↔", "≡⇔"]
_TRUTHS = {"T": "true, write ⊤", "1": "true, write ⊤", "F": "false, write ⊥", "0": "false, write ⊥"}


def of_names(statement: Statement) -> list[str]:
    """Return notes on names that may not mean what their writer thinks."""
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
    """Return notes on arrows, turnstiles and dots that may not mean what their writer thinks."""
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
    """Tell whether it matters that a dot opens the scope to the end, as it does for logicians and not in NLTK."""
    if _DOT.search(text):
        with suppress(Malformed):
            narrow = parse(_DOT.sub(r"\1 ", text), dialect)
            return narrow != statement and not is_valid(f.equivalence(as_formula(narrow), as_formula(statement)))
    return False


class Source(NamedTuple):
    """A statement in the grammar's signs, with the conventions to read it by."""

    text: str
    dialect: Dialect
    had_dash: bool = False  # which was taken for a bullet
    narrow: bool = False
    closed: bool = False  # whether a premise holds for every value of its free variables

    def statement(self) -> Statement:
        statement = parse(self.text, self.dialect, self.narrow)
        return Statement(tuple(map(_closed, statement.premises)), statement.conclusions) if self.closed else statement

    def replaced(self, pattern: str, by: str) -> "Source":
        return self._replace(text=re.sub(pattern, by, self.text))


def other_readings(source: Source) -> dict[Statement, str]:
    """Return each reading that differs from the usual one, with the conventions that lead to it."""
    readings: dict[Statement, tuple[Source, list[str]]] = {source.statement(): (source, [])}
    for convention, reread in _CONVENTIONS.items():
        for earlier, conventions in list(readings.values()):
            if (other := reread(earlier)) != earlier:
                with suppress(Malformed):
                    readings.setdefault(other.statement(), (other, [*conventions, convention]))
    return {statement: " and ".join(conventions) for statement, (_, conventions) in readings.items() if conventions}


class Rival(NamedTuple):
    """Another reading of a statement, with the solver's verdict on it and the conventions that lead to it."""

    read_as: str
    verdict: str
    conventions: str


def unrefuted_reading(source: Source, seconds: float) -> Rival | None:
    """Return the first other reading that the solver does not refute. It makes a refuted statement ambiguous."""
    for statement, conventions in other_readings(source).items():
        if (verdict := prove(statement, seconds).verdict) != "invalid":
            return Rival(show(statement), verdict, conventions)
    return None


def _closed(formula: Formula) -> Formula:
    variables = [term for term in sorted(f.free_terms(formula)) if f.VARIABLE_NAME.fullmatch(term)]
    closed = f.quantified(f.FORALL, variables, formula)
    if f.nesting(closed) > MAX_NESTING:
        raise Malformed(f"nested more than {MAX_NESTING} levels deep")
    return closed


def _last_is_conclusion(source: Source) -> Source:
    *premises, last = split_at_commas(source.text)
    if not premises or ENTAILS.search(source.text):
        return source
    return source._replace(text=f"{','.join(premises)} ⊨ {last}")


def _last_arrow_concludes(source: Source) -> Source:
    """Read the last arrow in a list of premises as ⊨. One inside brackets gives no reading, and is passed over."""
    if len(split_at_commas(source.text)) > 1 and not ENTAILS.search(source.text):
        for arrow in reversed(list(re.finditer(f"{_SPELT['→']}|{_SPELT['⇒']}|⊃", source.text))):
            other = source._replace(text=f"{source.text[: arrow.start()]} ⊨ {source.text[arrow.end() :]}")
            with suppress(Malformed):
                other.statement()
                return other
    return source


def _any_conclusion(source: Source) -> Source:
    *given, conclusions = ENTAILS.split(source.text)
    options = " ∨ ".join(f"({option})" for option in split_at_commas(conclusions))
    return source._replace(text="⊨".join([*given, options])) if given and "," in conclusions else source


def _equals_is_iff(source: Source) -> Source:
    """Read = as ↔, if there are only propositions. Beside a predicate, = compares things."""
    others = [atom for atom in f.atoms(*source.statement().formulas) if atom.name != f.EQUALS]
    is_propositional = others and not any(atom.terms for atom in others)
    return source.replaced(r"(?<![<|!=])==?+(?!>)", "≡") if is_propositional else source


_ALONE = r"(?<![\w'’.]){}(?![\w'’]| ?\()"
_CONVENTIONS: dict[str, Callable[[Source], Source]] = {
    "the first dash is a negation": lambda source: source.replaced("^", "¬") if source.had_dash else source,
    "the last bracket is a remark": lambda source: source.replaced(r"(?<=\w) +\([A-Z]\w+\)\s*$", ""),
    "v is ∨": lambda source: source.replaced(r"(?<=[A-Zp-s])v(?=[A-Zp-s](?:v[A-Zp-s])*\b)", " ∨ "),
    "^ is ⊕": lambda source: source.replaced(r"\^", "⊕") if re.search("[&∧]", source.text) else source,
    "= is ↔": _equals_is_iff,
    "T and F are truth values": lambda source: source.replaced(_ALONE.format("T"), "⊤").replaced(
        _ALONE.format("F"), "⊥"
    ),
    "1 and 0 are truth values": lambda source: source.replaced(_ALONE.format("1"), "⊤").replaced(
        _ALONE.format("0"), "⊥"
    ),
    "Fa is F(a)": lambda source: source._replace(dialect=Dialect.TEXTBOOK),
    "Hm(b) is H(m(b))": lambda source: source._replace(text=with_function_atoms(source.text)),
    "the last arrow means therefore": _last_arrow_concludes,
    "the last formula is the conclusion": _last_is_conclusion,
    "a comma between conclusions is ∨": _any_conclusion,
    "a quantifier's scope is the next operand": lambda source: source._replace(narrow=True),
    "a premise's free variables are universal": lambda source: source._replace(closed=True),
}
