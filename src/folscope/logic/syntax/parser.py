"""Text to statements, and the place of each symbol in a text. `inputs.reader` takes other spellings too."""

import re
import unicodedata
from enum import Enum
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from folscope.logic import formula as f
from folscope.logic.formula import (
    ENTAILS,
    EQUALS,
    VARIABLE_NAME,
    Applied,
    Atom,
    Compound,
    Formula,
    Quantified,
    Statement,
)

MAX_LENGTH = 50_000
MAX_NESTING = 100
SIGNS = {"NOT": f.NOT, "AND": f.AND, "OR": f.OR, "XOR": f.XOR, "XNOR": f.XNOR, "IMPLIES": f.IMPLIES, "IFF": f.IFF}

_SYMBOLS = SIGNS | {
    "ENTAILS": ENTAILS,
    "EQUALS": EQUALS,
    "DIFFERS": "≠",
    "TRUE": "True",
    "FALSE": "False",
    "COMMA": ",",
    "OPEN": "(",
    "CLOSE": ")",
    "OPEN_SQUARE": "(",
    "CLOSE_SQUARE": ")",
}
_DOUBLE_ARROW, _DOUBLE_IFF = re.compile(r"[⇒⟹]|==?>"), re.compile(r"[⇔⟺]|<==?>")
_TEXTBOOK_ATOM = re.compile(r"([A-Z]\d*)((?:[a-z]\d*){1,3})")
_UNSUPPORTED = {
    "<>≤≥+*/−": "arithmetic and comparisons are not supported. Write a predicate or a function, as in Less(x, y)",
    "∈∉⊂⊆∪∩∅": "sets are not supported. Write a predicate, as in Member(x, s)",
    "□◇◊⋄◻": "modal operators are not supported",
    "←⇐⟵": "a backward arrow is not supported. Swap its sides",
    "⊭⊬": '"does not follow" is not supported. Write ⊨, and expect the verdict invalid',
    '"“”': "quoted names are not supported. Join the words, as in new_york",
    "∀∃": "a quantifier needs a variable, as in ∀x",
    ".:": "a dot or a colon can only follow a quantifier's variable. Separate premises with commas",
    "#%": "this sign is no operator. In a file with one statement a line, it starts a comment after two spaces",
    "\\": "LaTeX is not read here",
}


class Malformed(ValueError):
    """A text is not a statement, for `cause`, at `column`."""

    def __init__(self, cause: str, column: int = 1) -> None:
        super().__init__(f"column {column}: {cause}")
        self.cause, self.column = cause, column


class Dialect(Enum):
    CORPUS = "what a corpus can hold"
    FULL = "with function terms and ∃!"
    TEXTBOOK = "the same, and Lxy is L(x, y)"


class _Operand(NamedTuple):
    prefixes: list[Token]
    core: Formula


class _Call(NamedTuple):
    """An atom or a term. Which one is known only from what stands around it."""

    name: Token
    arguments: tuple[f.Term, ...]


class _Line(NamedTuple):
    operands: list[_Operand]
    signs: list[str]


def parse(text: str, dialect: Dialect = Dialect.CORPUS, narrow: bool = False) -> Statement:
    """Read one statement, or raise `Malformed` with the column of the fault.

    With `narrow`, every quantifier's scope is the next operand alone.
    """
    try:
        statement = _statement(_items(text, dialect, narrow))
        too_deep = max(map(f.nesting, statement.formulas)) > MAX_NESTING
    except RecursionError:
        too_deep = True
    if too_deep:
        raise Malformed(f"nested more than {MAX_NESTING} levels deep")
    return statement


def parse_formula(text: str) -> Formula:
    """Read one formula, or raise `Malformed`."""
    statement = parse(text)
    if statement.premises:
        raise Malformed("expected one formula, found premises and a conclusion")
    return statement.conclusions[0]


def lex(text: str) -> list[Token]:
    """Split a well-formed statement into its tokens."""
    return list(_lark(Dialect.CORPUS, False).parse_interactive(text).iter_parse())


def quantifier_parts(token: str) -> tuple[str, str]:
    """Return the sign and the variable of a quantifier, however it is spelt."""
    variable = re.sub(r"^(∃!|[∀∃]|\w+)\s*", "", token).rstrip(".:").strip()
    return f.FORALL if token[0] in "∀fF" else f.EXISTS, _name(variable)


def textbook_atom(name: str) -> Atom:
    """Read a capital and up to three small letters as a predicate and its terms. Any other name is a proposition."""
    match = _TEXTBOOK_ATOM.fullmatch(name)
    return Atom(match[1], tuple(re.findall(r"[a-z]\d*", match[2]))) if match else Atom(name)


@cache
def _lark(dialect: Dialect, narrow: bool) -> Lark:
    return Lark.open_from_package(__package__, "grammar.lark", parser="lalr", transformer=_Builder(dialect, narrow))


def _items(text: str, dialect: Dialect, narrow: bool) -> Any:
    if len(text) > MAX_LENGTH:
        raise Malformed(f"longer than {MAX_LENGTH:,} characters", MAX_LENGTH)
    if not text.strip():
        raise Malformed("the formula is empty")
    try:
        return _lark(dialect, narrow).parse(text)
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        place = len(text.rstrip()) if ended else error.pos_in_stream or 0
        raise _diagnosis(text, place, error.token if isinstance(error, UnexpectedToken) else None) from None


def _diagnosis(text: str, place: int, token: Token | None) -> Malformed:
    unclosed = []
    for column, character in enumerate(text[:place], 1):
        if character in "([":
            unclosed.append(column)
        elif character in ")]":
            unclosed.pop()
    if token is None:
        sign = "←" if text.startswith("<-", place) else text[place]
        cause = next((cause for signs, cause in _UNSUPPORTED.items() if sign in signs), None)
        return Malformed(cause or f'"{sign}" is not a sign that folscope reads', place + 1)
    if token.type == "$END":
        if unclosed:
            return Malformed("this bracket is never closed", unclosed[-1])
        return Malformed("the statement ends where an operand should follow", place + 1)
    if token in (")", "]") and not unclosed:
        return Malformed("this bracket closes nothing", place + 1)
    hint = ""
    if token == "," and unclosed:
        hint = " (inside a bracket, join formulas with ∧)"
    elif token.type in ("EQUALS", "DIFFERS") or text[:place].rstrip().endswith("="):
        hint = " (= compares things. Between formulas, write ↔)"
    elif token.type == "NAME":
        hint = " (a connective is missing, or a name has a space in it)"
    return Malformed(f'unexpected "{token[:50]}"{hint}', place + 1)


def _name(token: str) -> str:
    return unicodedata.normalize("NFC", str(token))


class _Builder(Transformer[Token, Any]):
    def __init__(self, dialect: Dialect, narrow: bool) -> None:
        super().__init__()
        self.dialect, self.narrow = dialect, narrow

    def start(self, items: list[Any]) -> list[Any]:
        return items

    def line(self, items: list[Any]) -> _Line:
        cuts = [] if self.dialect == Dialect.CORPUS else _between_formulas(items[1::2])
        if not cuts:
            return _Line(items[::2], [SIGNS[sign.type] for sign in items[1::2]])
        ends = [-1, *(2 * cut + 1 for cut in cuts), len(items)]
        sides = [_Operand([], _formula(self.line(items[start + 1 : end]))) for start, end in pairwise(ends)]
        return _Line(sides, [SIGNS[items[end].type] for end in ends[1:-1]])

    def operand(self, items: list[Any]) -> _Operand:
        *prefixes, core = items
        for prefix in prefixes:
            if prefix.startswith("∃!"):
                self._require_full("∃!", prefix)
        operand = _Operand(prefixes, f.Truth(core.type == "TRUE") if isinstance(core, Token) else core)
        return _Operand([], _formula(_Line([operand], []))) if self.narrow else operand

    def group(self, items: list[Any]) -> Formula:
        return _formula(items[1])

    def term(self, items: list[Any]) -> _Call:
        return _Call(items[0], tuple(map(self._as_term, items[2::2])))

    def atom(self, items: list[_Call]) -> Atom:
        name, terms = items[0]
        return Atom(_name(name), terms) if terms or self.dialect != Dialect.TEXTBOOK else textbook_atom(_name(name))

    def equality(self, items: list[Any]) -> Formula:
        atom = Atom(f.EQUALS, (self._as_term(items[0]), self._as_term(items[2])))
        return atom if items[1].type == "EQUALS" else f.negation(atom)

    def _as_term(self, call: _Call) -> f.Term:
        if not call.arguments:
            return _name(call.name)
        self._require_full("function terms", call.name)
        term = Applied(_name(call.name), call.arguments)
        if f.term_depth(term) > MAX_NESTING:
            raise Malformed(f"nested more than {MAX_NESTING} levels deep")
        return term

    def _require_full(self, what: str, token: Token) -> None:
        if self.dialect == Dialect.CORPUS:
            raise Malformed(f"only `folscope check` reads {what}", (token.start_pos or 0) + 1)


def _between_formulas(signs: list[Token]) -> list[int]:
    """Find the heavier signs, which join whole formulas, where one connective is written in two ways: P → Q ⇒ R."""
    for kind, heavier in [("IFF", re.compile("≡")), ("IFF", _DOUBLE_IFF), ("IMPLIES", _DOUBLE_ARROW)]:
        places = [place for place, sign in enumerate(signs) if sign.type == kind]
        heavy = [place for place in places if heavier.fullmatch(signs[place])]
        if 0 < len(heavy) < len(places):
            looser = [place for place, sign in enumerate(signs) if sign == "≡" or _DOUBLE_IFF.fullmatch(sign)]
            return looser if kind == "IMPLIES" and looser else heavy
    return []


def _statement(items: list[Any]) -> Statement:
    links: list[list[_Line]] = [[]]
    for item in items:
        if isinstance(item, _Line):
            links[-1].append(item)
        elif item.type == "ENTAILS":
            links.append([])
    if len(links) == 1 and len(links[0]) > 1:
        last_premise, *conclusions = _split_at_arrows(links[0].pop())
        links = [[*links[0], last_premise], *([line] for line in conclusions)]
    formulas = [tuple(map(_formula, link)) for link in links]
    premises = formulas.pop(0) if len(formulas) > 1 else ()
    return Statement(premises, tuple(f.joined(f.AND, *link) for link in formulas))


def _split_at_arrows(line: _Line) -> list[_Line]:
    pieces = [_Line(line.operands[:1], [])]
    for sign, operand in zip(line.signs, line.operands[1:], strict=True):
        if sign == f.IMPLIES:
            pieces.append(_Line([operand], []))
        else:
            pieces[-1].operands.append(operand)
            pieces[-1].signs.append(sign)
    return pieces


def _formula(line: _Line) -> Formula:
    """Apply prefixes from the right, so that each quantifier knows which terms are still free after it."""
    later: list[Formula] = []  # both lists run from right to left
    signs: list[str] = []
    free: set[str] = set()
    quantified = any(prefix.type != "NOT" for operand in line.operands for prefix in operand.prefixes)
    for place in reversed(range(len(line.operands))):
        prefixes, core = line.operands[place]
        signs += line.signs[place : place + 1]
        widest = _innermost_wide(prefixes, free) if later else None
        for position in reversed(range(len(prefixes))):
            if position == widest:
                core = _by_precedence([core, *later[::-1]], signs[::-1])
                later, signs, free = [], [], set()
            prefix = prefixes[position]
            core = f.negation(core) if prefix.type == "NOT" else _quantified(prefix, core)
        later.append(core)
        if quantified:
            free |= f.free_terms(core)
    return _by_precedence(later[::-1], signs[::-1])


def _quantified(prefix: Token, body: Formula) -> Formula:
    """Put a quantifier over its body. ∃!x φ becomes ∃x' ∀x (φ ↔ x = x')."""
    quantifier, variable = quantifier_parts(prefix)
    if not prefix.startswith("∃!"):
        return Quantified(quantifier, variable, body)
    taken, other = f.free_terms(body), variable + "'"
    while other in taken:
        other += "'"
    only_that = Compound(f.IFF, (body, Atom(f.EQUALS, (variable, other))))
    return Quantified(f.EXISTS, other, Quantified(f.FORALL, variable, only_that))


def uniquely(formula: Quantified) -> Quantified | None:
    """Return ∃x φ if the formula is what ∃!x φ was read as, and otherwise None."""
    inner = formula.body
    if formula.quantifier == f.EXISTS and isinstance(inner, Quantified) and formula.variable.endswith("'"):
        body, *rest = f.operands(inner.body, f.IFF)
        if rest == [Atom(f.EQUALS, (inner.variable, formula.variable))]:
            return Quantified(f.EXISTS, inner.variable, body)
    return None


def _innermost_wide(prefixes: list[Token], free_later: set[str]) -> int | None:
    """Find the quantifier whose scope opens to the end of the line. Quantifiers side by side widen together."""
    widest = None
    for position, prefix in enumerate(prefixes):
        if prefix.type != "NOT" and (
            widest == position - 1 or prefix[-1] in ".:" or quantifier_parts(prefix)[1] in free_later
        ):
            widest = position
    return widest


def _by_precedence(parts: list[Formula], signs: list[str]) -> Formula:
    loosest = next((ops for ops in ("↔", "→", "⊕⊙", "∨", "∧") if any(sign in ops for sign in signs)), None)
    if loosest is None:
        return parts[0]
    cuts = [place for place, sign in enumerate(signs) if sign in loosest]
    first, *rest = (
        _by_precedence(parts[start + 1 : end + 1], signs[start + 1 : end])
        for start, end in zip([-1, *cuts], [*cuts, len(signs)], strict=True)
    )
    if loosest == f.IMPLIES:
        result = rest.pop()
        for part in reversed([first, *rest]):
            result = Compound(f.IMPLIES, (part, result))
        return result
    op, run = signs[cuts[0]], [first]
    for cut, part in zip(cuts, rest, strict=True):
        if signs[cut] != op:
            op, run = signs[cut], [Compound(op, tuple(run))]
        run.append(part)
    return Compound(op, tuple(run))


def marks(text: str) -> list[tuple[int, int, str]]:
    """Return (start, end, symbol) for each symbol of a well-formed statement.

    The brackets and commas of an argument list are `arg(`, `arg,` and `arg)`. A predicate or a constant is a
    `first_mention` or a `later_mention`. A term that is bound, or is one of u to z, is a `variable`.
    """
    spans: list[tuple[int, int, str]] = []
    mentioned: set[str] = set()
    bound: set[str] = set()
    in_arguments, previous = False, ""
    for token in lex(text):
        start = token.start_pos or 0
        end = start + len(token)
        if token.type == "QUANTIFIER":
            sign, variable = quantifier_parts(token)
            bound.add(variable)
            at = start + len(token.rstrip(".:").rstrip()) - len(variable)
            spans += [(start, start + len(token[: at - start].rstrip()), sign)]
            spans += [(at, at + len(variable), "variable")]
        elif token.type == "NAME":
            if token in bound or (in_arguments and VARIABLE_NAME.fullmatch(token)):
                spans.append((start, end, "variable"))
            else:
                spans.append((start, end, "later_mention" if token in mentioned else "first_mention"))
                mentioned.add(str(token))
        else:
            in_arguments |= token.type == "OPEN" and previous == "NAME"
            symbol = _SYMBOLS[token.type]
            spans.append((start, end, f"arg{symbol}" if in_arguments else symbol))
            in_arguments &= token.type != "CLOSE"
        previous = token.type
    return spans


def links(text: str) -> list[int]:
    """Return the end of each sign that stands before a conclusion or a later side."""
    depth, outside = 0, []
    for end, character in enumerate(text, 1):
        depth += (character in "([") - (character in ")]")
        if depth == 0 and character in "⊨↔→":
            outside.append((character, end))
    loosest = min((sign for sign, _ in outside), key="⊨↔→".index, default=None)
    return [end for sign, end in outside if sign == loosest]


def prompt_length(text: str) -> int:
    """Return the length of the text before its conclusion, or 0 if it has none."""
    return next(iter(links(text)), 0)
