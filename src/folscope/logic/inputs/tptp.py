"""A problem in TPTP's FOF or CNF, with the files that it includes, as one statement."""

import os
import re
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Statement
from folscope.logic.syntax.parser import MAX_NESTING
from folscope.store import reading

SUFFIXES = (".p", ".ax", ".tptp")
MAX_LENGTH = 2_000_000  # characters in one file
_MOST_NESTED_INCLUDES, _MOST_DISTINCT_OBJECTS = 20, 200
_CONJECTURE = "conjecture"
_PREMISE_ROLES = (
    "axiom",
    "hypothesis",
    "definition",
    "assumption",
    "lemma",
    "theorem",
    "corollary",
    "plain",
    "negated_conjecture",
)
_OTHER_LANGUAGES = {
    "tff": "typed first-order logic",
    "tcf": "typed clauses",
    "thf": "typed higher-order logic",
    "tpi": "the process instruction language",
}
_TRUTHS = {"$true": f.TRUE, "$false": f.FALSE}
_OPENING = re.compile(r"\s*(?:(?:fof|cnf|tff|tcf|thf|tpi)\s*\(\s*(?:\w+|'.+?')\s*,\s*[\w-]+\s*,|include\s*\(\s*'|/\*)")


class Problem(NamedTuple):
    """A TPTP problem. `line` and `name` are its first conjecture's. Without one, its conclusion is False."""

    line: int
    name: str
    statement: Statement
    conjectures: int

    @property
    def notes(self) -> list[str]:
        if self.conjectures == 0:
            return ["it has no conjecture, so the claim is that its formulas contradict each other"]
        if self.conjectures > 1:
            return [f"the claim is that all of its {self.conjectures} conjectures hold"]
        return []

    def status(self, verdict: str) -> str:
        """Return the word of the SZS ontology for a verdict on the statement."""
        if verdict == "valid":
            return "Theorem" if self.conjectures else "Unsatisfiable"
        if verdict == "invalid":
            return "CounterSatisfiable" if self.conjectures else "Satisfiable"
        return "Unknown"


class _Annotated(NamedTuple):
    name: str
    role: str
    formula: Formula
    line: int


class _Include(NamedTuple):
    file: str
    selection: list[str] | None
    line: int


class _Term(NamedTuple):
    """An atom or a term: which one is known only from what stands around it."""

    head: Token
    arguments: tuple[f.Term, ...]


class _Refused(Exception):
    def __init__(self, token: Token, cause: str) -> None:
        super().__init__(f"{token.line}: {cause}")


def begins(text: str) -> bool:
    """Tell whether a text begins as only TPTP does."""
    return bool(_OPENING.match(text))


def read(path: Path, lines: reading.Lines) -> Problem:
    """Read the problem in a file's lines, or raise an `InputError` that names the file and the line at fault."""
    annotated = _with_includes(path, lines, (path.resolve(),), {})
    if not annotated:
        raise InputError(f"{path}: there are no formulas in it.")
    conjectures = [one for one in annotated if one.role == _CONJECTURE]
    premises = [one.formula for one in annotated if one.role != _CONJECTURE]
    premises += _inequalities([one.formula for one in annotated], path)
    if not conjectures:
        return Problem(annotated[0].line, annotated[0].name, Statement(tuple(premises), (f.FALSE,)), 0)
    goal = f.joined(f.AND, *(one.formula for one in conjectures))
    return Problem(conjectures[0].line, conjectures[0].name, Statement(tuple(premises), (goal,)), len(conjectures))


def _with_includes(
    path: Path, lines: reading.Lines, open_files: tuple[Path, ...], read_files: dict[Path, list[_Annotated]]
) -> list[_Annotated]:
    """Return each formula once. One that is included takes the line of its `include`."""
    annotated = []
    for item in _parsed(path, lines):
        if isinstance(item, _Annotated):
            annotated.append(item)
            continue
        where = f"{path}:{item.line}"
        file = _found(item.file, path.parent, where)
        key = file.resolve()
        if key in open_files:
            raise InputError(f"{where}: {item.file} includes itself, directly or through other files.")
        if len(open_files) > _MOST_NESTED_INCLUDES:
            raise InputError(f"{where}: includes are nested more than {_MOST_NESTED_INCLUDES} deep.")
        if key not in read_files:
            read_files[key] = _with_includes(file, reading.lines(file), (*open_files, key), read_files)
        annotated += [one._replace(line=item.line) for one in _selected(read_files[key], item, where)]
    distinct: dict[tuple[str, str, Formula], _Annotated] = {}
    for one in annotated:
        distinct.setdefault((one.name, one.role, one.formula), one)
    return list(distinct.values())


def _found(name: str, folder: Path, where: str) -> Path:
    library = os.environ.get("TPTP")
    for place in [folder, *([Path(library)] if library else [])]:
        if os.path.isfile(place / name):
            return place / name
    elsewhere = f"nor in $TPTP, which is {library}" if library else "and $TPTP is not set to the library's folder"
    raise InputError(f"{where}: {name} is not in this file's folder, {elsewhere}.")


def _selected(annotated: list[_Annotated], include: _Include, where: str) -> list[_Annotated]:
    if include.selection is None:
        return annotated
    wanted = set(include.selection)
    if missing := wanted.difference(one.name for one in annotated):
        raise InputError(f"{where}: {include.file} has no formula named {min(missing)}.")
    return [one for one in annotated if one.name in wanted]


def _inequalities(formulas: list[Formula], path: Path) -> list[Formula]:
    """Say that names in double quotes are of different things. Without equality, that decides nothing."""
    atoms = f.atoms(*formulas)
    if all(atom.name != f.EQUALS for atom in atoms):
        return []
    objects = sorted({name for atom in atoms for name in f.free_terms(atom) if name.startswith('"')})
    if len(objects) > _MOST_DISTINCT_OBJECTS:
        raise InputError(f"{path}: it has more than {_MOST_DISTINCT_OBJECTS} names in double quotes.")
    return [f.negation(Atom(f.EQUALS, pair)) for pair in combinations(objects, 2)]


def _parsed(path: Path, lines: reading.Lines) -> Any:
    text, last_number = "", 1
    for number, line in lines:  # the caller may have left some out
        text += "\n" * (number - last_number) + line
        last_number = number
        if len(text) > MAX_LENGTH:
            raise InputError(f"{path}:{number}: a TPTP file may have at most {MAX_LENGTH:,} characters.")
    try:
        return _lark().parse(text)
    except _Refused as refusal:
        raise InputError(f"{path}:{refusal}.") from None
    except UnexpectedInput as error:
        raise InputError(f"{path}:{error.line}: {_diagnosis(text, error)}.") from None


def _diagnosis(text: str, error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return "the file ends within a formula, which must end in a bracket and a dot"
    word = re.findall(r"\w{1,50}|<=>|<~>|=>|<=|\S", text[error.pos_in_stream :][:50])[0]
    if word in _OTHER_LANGUAGES:
        return f"{word.upper()}, {_OTHER_LANGUAGES[word]}, is not supported. Only FOF and CNF are read"
    cause = f'not TPTP at column {error.column}: unexpected "{word}"'
    if word in ("&", "|", "<=>", "<~>", "=>", "<="):
        cause += ". Its binary connectives have no precedence, so brackets may be missing"
    return cause


@cache
def _lark() -> Lark:
    return Lark.open_from_package(__package__, "tptp.lark", parser="lalr", transformer=_Builder())


def _name(token: Token) -> str:
    """Drop the quotes of 'cat', which is cat. Any other name keeps them, so that 'X' is no variable."""
    return token[1:-1] if re.fullmatch(r"'[a-z]\w*'", token, re.ASCII) else str(token)


def _as_term(term: _Term) -> f.Term:
    head, arguments = term
    if head.type in ("DEFINED", "NUMBER"):
        raise _Refused(head, f"{head[:50]} is not supported as a term. Nor is any arithmetic")
    if not arguments:
        return _name(head)
    applied = Applied(_name(head), arguments)
    if f.term_depth(applied) > MAX_NESTING:
        raise _Refused(head, f"a term is nested more than {MAX_NESTING} levels deep")
    return applied


def _require_shallow(formula: Formula, start: Token) -> None:
    if f.nesting(formula) > MAX_NESTING:
        raise _Refused(start, f"the formula is nested more than {MAX_NESTING} levels deep")


class _Builder(Transformer[Token, Any]):
    def start(self, items: list[_Annotated | _Include]) -> list[_Annotated | _Include]:
        return items

    def annotated(self, items: list[Any]) -> _Annotated:
        language, name, role, *_, formula = items
        if role not in (*_PREMISE_ROLES, _CONJECTURE):
            raise _Refused(role, f'the role "{role[:50]}" is not one of {_CONJECTURE}, {", ".join(_PREMISE_ROLES)}')
        _require_shallow(formula, language)
        variables = sorted(term for term in f.free_terms(formula) if term[0].isupper())
        if variables and language == "fof":
            raise _Refused(language, f"no quantifier binds {variables[0]}. Its scope is only the next operand")
        formula = f.quantified(f.FORALL, variables, formula)
        _require_shallow(formula, language)
        return _Annotated(_name(name), str(role), formula, language.line)

    def include(self, items: list[Any]) -> _Include:
        file, *selection = items
        return _Include(re.sub(r"\\(.)", r"\1", file[1:-1]), selection[0] if selection else None, file.line)

    def selection(self, names: list[Token]) -> list[str]:
        return list(map(_name, names))

    def binary(self, items: list[Any]) -> Formula:
        left, sign, right = items
        return {
            "=>": Compound(f.IMPLIES, (left, right)),
            "<=": Compound(f.IMPLIES, (right, left)),
            "<=>": Compound(f.IFF, (left, right)),
            "<~>": Compound(f.XOR, (left, right)),
            "~|": f.negation(Compound(f.OR, (left, right))),
            "~&": f.negation(Compound(f.AND, (left, right))),
        }[str(sign)]

    def conjunction(self, parts: list[Formula]) -> Formula:
        return Compound(f.AND, tuple(parts))

    def disjunction(self, parts: list[Formula]) -> Formula:
        return Compound(f.OR, tuple(parts))

    def negation(self, parts: list[Formula]) -> Formula:
        return f.negation(parts[0])

    def quantified(self, items: list[Any]) -> Formula:
        sign, *variables, body = items
        return f.quantified(f.FORALL if sign == "!" else f.EXISTS, list(map(str, variables)), body)

    def atom(self, items: list[_Term]) -> Formula:
        ((head, arguments),) = items
        if head in _TRUTHS and not arguments:
            return _TRUTHS[head]
        if head.type == "DEFINED":
            raise _Refused(head, f"{head[:50]} is not supported. Of the defined predicates, only $true and $false are")
        if head.type not in ("WORD", "QUOTED"):
            raise _Refused(head, f"{head[:50]} is no predicate. One begins with a small letter, or is in single quotes")
        return Atom(_name(head), arguments)

    def equality(self, items: list[Any]) -> Formula:
        left, sign, right = items
        atom = Atom(f.EQUALS, (_as_term(left), _as_term(right)))
        return atom if sign == "=" else f.negation(atom)

    def term(self, items: list[Any]) -> _Term:
        head, *arguments = items
        return _Term(head, tuple(map(_as_term, arguments)))
