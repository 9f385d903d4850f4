"""English read as a statement: its sentences, and the links that make them premises and conclusions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from folscope.logic import formula as f
from folscope.logic.english.saying import has_two_xs
from folscope.logic.english.sentences import FROM_THAT_ALONE, Span, read_sentence
from folscope.logic.english.wordings import WORD, fixed
from folscope.logic.formula import Formula, Statement
from folscope.logic.syntax.parser import MAX_LENGTH, Malformed

# An atomic group, since Python before 3.11.5 matches a possessive repeat of a group wrongly.
_ONLY_WORDS = re.compile(r"(?>(?:[\w\u0300-\u036f\s.,;:'’+/-]|(?<=\s)\((?:or|but|possibly)\s[a-z\s]++\))*)")
_OF_FORMULAS = {"and", "or", "not", "xor", "xnor", "implies", "iff", "forall", "exists", "therefore"}


class English(NamedTuple):
    """A statement read from English. `spans` places each symbol, and `prompt` is the length before the conclusion."""

    statement: Statement
    spans: tuple[Span, ...]
    prompt: int


def looks_english(text: str) -> bool:
    """Tell whether a text has words side by side and no sign of logic. No formula of a corpus is like that."""
    if not _ONLY_WORDS.fullmatch(text):
        return False
    neighbours = re.findall(r"\b(?=(\w\w++)\s++(\w\w++))", text.lower())
    return any(_OF_FORMULAS.isdisjoint(pair) for pair in neighbours)


def is_constant(text: str, start: int, end: int) -> bool:
    """Tell whether the name at this place is a thing's, and not a predicate's."""
    if text.endswith(("property ", "relation "), 0, start):
        return False
    return text[start:end][:1].isupper() or text.endswith(" called ", 0, start)


def first_statement(answer: str) -> str:
    """Cut English before the first sentence that does not go on with the conclusion."""
    links = "|".join(re.escape(link) for level in ("also", "thence", "equivalently") for link in fixed(level))
    stop = re.search(rf"\. (?!{links})", answer, re.IGNORECASE)
    return answer[: stop.start() + 1] if stop else answer


def read(text: str) -> English:
    """Read English as a statement, or raise `Malformed` with the column of the fault."""
    if len(text) > MAX_LENGTH:
        raise Malformed(f"longer than {MAX_LENGTH:,} characters", MAX_LENGTH)
    tokens = list(WORD.finditer(text))
    if not tokens:
        raise Malformed("the statement is empty")
    stops = [place + 1 for place, token in enumerate(tokens[:-1]) if token[0] == "."]
    sentences, spans, prompt = [], [], 0
    for first, stop in zip([0, *stops], [*stops, len(tokens)], strict=True):
        words = tokens[first:stop]
        try:
            link, reading = read_sentence(tuple(word[0] for word in words))
        except Malformed as error:
            raise Malformed(error.cause, words[min(error.column, len(words) - 1)].start() + 1) from None
        sentences.append((link, reading.meaning, words[0].start() + 1))
        spans += [(words[start].start(), words[end - 1].end(), symbol) for start, end, symbol in reading.marks]
        if link in (f.ENTAILS, FROM_THAT_ALONE, f.IFF) and not prompt:
            prompt = words[reading.marks[0][1] - 1].end()
    statement = _statement(sentences)
    if has_two_xs(statement):
        raise Malformed('"this person" does not refer back. Write "everyone who …", or a name')
    return English(statement, tuple(_with_mentions(spans)), prompt)


def _statement(sentences: list[tuple[str | None, Formula, int]]) -> Statement:
    links = [link for link, _, _ in sentences]
    if links[0]:
        raise Malformed("this follows from nothing: the sentences before it belong on the same line")
    if f.IFF in links:
        if set(links[1:]) != {f.IFF}:
            raise Malformed('"equivalently" joins single sentences, and no others can stand beside them')
        return f.equivalence(*(formula for _, formula, _ in sentences))
    premises: list[list[Formula]] = []
    conclusions: list[list[Formula]] = []
    for link, formula, column in sentences:
        if link == f.AND or (link == f.ENTAILS and conclusions):
            (conclusions or premises)[-1].append(formula)
        elif link is None and conclusions:
            raise Malformed("a premise comes after the conclusion", column)
        else:
            (conclusions if link else premises).append([formula])
    if not conclusions:
        if len(premises) > 1:
            raise Malformed('there is no conclusion. Begin it with "So"', sentences[-1][2])
        premises, conclusions = [], premises
    return Statement(*(tuple(f.joined(f.AND, *parts) for parts in side) for side in (premises, conclusions)))


def _with_mentions(spans: list[Span]) -> Iterator[Span]:
    """Turn each name's mark, which is the name after a space, into a first or a later mention."""
    mentioned = set()
    for start, end, symbol in spans:
        if symbol.startswith(" "):
            yield start, end, "later_mention" if symbol in mentioned else "first_mention"
            mentioned.add(symbol)
        else:
            yield start, end, symbol.replace(FROM_THAT_ALONE, f.ENTAILS)
