"""One English sentence read as a formula. Every reading is sought, and a sentence that has two is refused."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from folscope.logic import formula as f
from folscope.logic.english import phrases
from folscope.logic.english.wordings import SUBJECT, WORD, Row, fixed, grammar
from folscope.logic.formula import Atom, Formula, Quantified
from folscope.logic.syntax.parser import Malformed

Span = tuple[int, int, str]
_ITS_SUBJECT, _BOUND = "<subject>", "<bound>"  # terms, until the sentence says who they are
FROM_THAT_ALONE = "⊢"  # it is ⊨, but a second "so" would still rest on the premises
_LINKS = {"also": f.AND, "therefore": f.ENTAILS, "thence": FROM_THAT_ALONE, "equivalently": f.IFF}
_LONGEST_PHRASE = 8  # words
_HINTS = {
    **dict.fromkeys(["all", "every", "each"], 'Write "all men are mortal" as "everyone who is a man is mortal"'),
    "no": 'Write "no men are gods" as "no one who is a man is a god"',
    "some": 'Write "some men are wise" as "someone is a man and is wise"',
    "or": 'After "or", add "(or both)" or "(but not both)"',
    "if": 'Write "if … then …"',
    "and": 'Repeat the verb, as in "is tall and is happy"',
}


class _Reading(NamedTuple):
    """A reading of the words up to `end`. It `is_guess` if a phrase is not built in. Its marks count words."""

    meaning: Any
    end: int
    is_guess: bool = False
    marks: tuple[Span, ...] = ()


@lru_cache(4096)
def read_sentence(words: tuple[str, ...]) -> tuple[str | None, _Reading]:
    """Return a sentence's link to the one before, and its reading. The column of a fault is counted in words."""
    stop = ((len(words) - 1, len(words), ","),) if words[-1] == "." else ()
    reader = _Reader(words[: len(words) - len(stop)])
    openings = [(sign, end) for level, sign in _LINKS.items() for end in reader.ends_of(level, 0)]
    whole = [
        (link, reading._replace(marks=(((0, start, link),) if link else ()) + reading.marks + stop))
        for link, start in [(None, 0), *openings]
        for reading in reader.readings("sentence", start)
        if reading.end == len(reader.words)
    ]
    if not whole:
        place = reader.furthest
        found = f'"{words[place][:50]}"' if place < len(reader.words) else "the end of the sentence"
        begun = [word for word in reader.lower[max(0, place - 1) : place + 1] if word in _HINTS]
        hint = next((f". {_HINTS[word]}" for word in [*begun, "or", "if", "and"] if word in reader.lower), "")
        raise Malformed(f"no wording of folscope's English continues with {found}{hint}", place)
    best = [(link, reading) for link, reading in whole if not reading.is_guess] or whole
    if len({reading.meaning for _, reading in best}) > 1:
        raise Malformed('the sentence has two readings. Part its verbs, as in "anyone who rents also pays"', 0)
    if _BOUND in f.free_terms(best[0][1].meaning):
        raise Malformed('"that person" needs "for every person" or "for some person" in its own sentence', 0)
    return best[0]


class _Reader:
    """A top-down parser that keeps the best readings of each level from each word."""

    def __init__(self, words: tuple[str, ...]) -> None:
        self.words = words
        self.lower = [word.lower() for word in words]
        self.furthest = 0
        self._known: dict[tuple[str, int], list[_Reading]] = {}

    def readings(self, level: str, start: int) -> list[_Reading]:
        if (level, start) not in self._known:
            found = self._known[level, start] = _best(self._readings(level, start))
            self.furthest = max([self.furthest, *(reading.end for reading in found)])
        return self._known[level, start]

    def ends_of(self, level: str, start: int) -> set[int]:
        """Return where a fixed phrase, such as "therefore", would end."""
        options = (WORD.findall(text) for typed in fixed(level) for text in (typed, typed.rstrip(",")))
        return {start + len(words) for words in options if self.lower[start : start + len(words)] == words}

    def _readings(self, level: str, start: int) -> Iterator[_Reading]:
        if level == SUBJECT:
            yield from self._terms(start)
        elif level == "literal":
            yield from self._literals(start)
        elif level in ("atom", "affirmed"):
            for reading in self.readings("literal" if level == "atom" else "verbs", start):
                if not any(f.has_op(node, f.NOT) for node in f.nodes(reading.meaning)):
                    yield reading
        elif start < len(self.words):
            for row, pieces in _templates(level):
                if pieces[0][0] == "{" or pieces[0] == self.lower[start]:
                    yield from self._of_row(row, pieces, start)

    def _of_row(self, row: Row, pieces: list[str], start: int) -> Iterator[_Reading]:
        assert row.form is not None
        partial = [_Reading({}, start)]
        for piece in pieces:
            if piece[0] == "{":
                slot = piece[1:-1]
                partial = [
                    _Reading(
                        one.meaning | {slot: part.meaning},
                        part.end,
                        one.is_guess or part.is_guess,
                        one.marks + part.marks,
                    )
                    for one in partial
                    for part in self.readings(row.levels.get(slot, SUBJECT), one.end)
                ]
            else:
                partial = [
                    _with_word(one, str(row.form[0])) for one in partial if self.lower[one.end : one.end + 1] == [piece]
                ]
            if not partial:
                return
            self.furthest = max(self.furthest, *(one.end for one in partial))
        for one in partial:
            if (formula := _meaning(row, one.meaning)) is not None:
                yield one._replace(meaning=formula)

    def _terms(self, start: int) -> Iterator[_Reading]:
        for level, term in [("free", "x"), ("bound", _BOUND)]:
            for end in self.ends_of(level, start):
                yield _Reading(term, end, marks=((start, end, "variable"),))
        if " ".join(self.lower[start : start + 3]) == phrases.CALLED:
            start, constant = start + 3, self._word(start + 3)
        else:
            constant = phrases.constant_of(self._word(start)) or ""
        if constant and constant != "x":
            yield _Reading(constant, start + 1, marks=((start, start + 1, f" {constant}"),))

    def _word(self, place: int) -> str:
        return self.words[place] if place < len(self.words) and re.match(r"\w", self.words[place]) else ""

    def _literals(self, start: int) -> Iterator[_Reading]:
        denial, verb, rest = self._verb(start)
        negation = ((start + denial - 1, start + denial, f.NOT),) if denial else ()
        for name, arity, first, last, end, is_guess in self._predicates(verb, rest):
            marks = (*negation, (first, last, f" {name}"))
            objects = [_Reading(None, end)] if arity == 1 else self.readings(SUBJECT, end)
            for thing in objects:
                atom = Atom(name, (_ITS_SUBJECT, thing.meaning)[:arity])
                yield _Reading(f.negation(atom) if denial else atom, thing.end, is_guess, marks + thing.marks)

    def _verb(self, start: int) -> tuple[int, str, int]:
        """Return how many words deny the verb, the verb as it would be affirmed, and where the rest begins."""
        first, second, third = map(self._word, range(start, start + 3))
        if first == "cannot":
            return 1, "can", start + 1
        if (first, second) == ("is", "not"):
            return 2, "is", start + 2
        if (first, second) == ("does", "not") and third and third not in phrases.RESERVED - {"do"}:
            return 2, phrases.third_person(third), start + 3
        return 0, first, start + 1

    def _predicates(self, verb: str, rest: int) -> Iterator[tuple[str, int, int, int, int, bool]]:
        """Yield each name and arity, its first and last word, the phrase's end, and whether it is a guess."""
        words = self.words[rest : rest + _LONGEST_PHRASE]
        if verb == "has" and words[:2] in (("the", "property"), ("the", "relation")) and self._word(rest + 2):
            arity = 1 if words[1] == "property" else 2
            if arity == 1 or words[3:4] == ("to",):
                yield words[2], arity, rest + 2, rest + 3, rest + 2 + arity, False
            return
        is_helper = verb in ("is", "can")
        if not (is_helper or verb == "has" or (verb.islower() and verb.endswith("s") and verb not in phrases.RESERVED)):
            return
        first = rest + (words[:1] in (("a",), ("an",))) if is_helper else rest - 1
        for end in range(first + 1, rest + len(words) + 1):
            phrase = (verb, *self.words[rest:end])
            if any(word.lower() in phrases.RESERVED or not word[0].isalpha() or "/" in word for word in phrase[1:]):
                return
            name = phrases.predicate_of(phrase)
            for arity in (1, 2):
                is_built_in = phrases.built_in().get((name, arity)) == " ".join(phrase)
                if is_built_in:
                    yield name, arity, first, end, end, False
                elif name and "".join(phrase).islower():
                    yield phrases.guessed_predicate(phrase, arity), arity, first, end, end, True


def _best(readings: Iterator[_Reading]) -> list[_Reading]:
    """Keep two meanings for each end, which are enough to show a doubt. Readings without a guess come first."""
    by_end: dict[int, dict[Any, _Reading]] = {}
    for reading in sorted(readings, key=lambda reading: reading.is_guess):
        kept = by_end.setdefault(reading.end, {})
        if len(kept) < 2 and all(other.is_guess == reading.is_guess for other in kept.values()):
            kept.setdefault(reading.meaning, reading)
    return [reading for kept in by_end.values() for reading in kept.values()]


@cache
def _templates(level: str) -> list[tuple[Row, list[str]]]:
    return [(row, WORD.findall(text)) for row in grammar()[level] for text in dict.fromkeys(row.texts)]


def _with_word(reading: _Reading, symbol: str) -> _Reading:
    """Add a word to a reading. Words that stand side by side spell one symbol, as in "it is false that"."""
    marks, start = reading.marks, reading.end
    if marks and marks[-1][1:] == (start, symbol):
        marks, start = marks[:-1], marks[-1][0]
    return reading._replace(end=reading.end + 1, marks=(*marks, (start, reading.end + 1, symbol)))


def _meaning(row: Row, parts: dict[str, Any]) -> Formula | None:
    """Fill a row's form with its parts. Return None if a quantifier would catch a term that is not its own."""
    assert row.form is not None
    formula = f.substitute(row.form, lambda letter, _: parts[letter.name])
    if SUBJECT in parts:
        return f.rename_terms(formula, {_ITS_SUBJECT: parts[SUBJECT]})
    if isinstance(row.form, Quantified):
        assert isinstance(formula, Quantified)
        own, foreign = (_BOUND, {"x"}) if row.levels["A"] == "claim" else (_ITS_SUBJECT, {"x", _BOUND})
        is_nested = any(isinstance(node, Quantified) for node in f.nodes(formula.body))
        return None if is_nested or foreign & f.free_terms(formula.body) else f.rename_terms(formula, {own: "x"})
    return formula
