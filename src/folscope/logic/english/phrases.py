"""Predicates as verb phrases, such as "pays a deposit" for PaysDeposit, and constants as names."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from folscope.logic.english.wordings import function_words

WORDS = Path(__file__).parents[1] / "words"
CALLED = "the one called"  # before a constant that would not do as a name
_IRREGULAR = {"have": "has", "lie": "lies", "ache": "aches", "quiz": "quizzes"}
_ARTICLES = ("a", "an", "the")
# Logic could hide in these, so no phrase or name has one.
_RESERVED = """
all also always and any anybody anyone anything are as because both but can cannot did do does each either every
everybody everyone everything except few has he her hers him his i if is it its itself many may might most much must
neither never no nobody none nor not nothing often only or people perhaps provided she should some somebody someone
something sometimes that their them themselves then there these they this those unless until was we were when whenever
which while who whoever will without would you exactly himself herself
"""
RESERVED = frozenset(_RESERVED.split())


class Phrase(NamedTuple):
    affirmed: str
    denied: str


@lru_cache(100_000)
def phrase_of(name: str, arity: int) -> Phrase:
    """Return a predicate's verb phrase, which is a plain one if its part of speech is not in the built-in lists."""
    plain = f"has the property {name}" if arity == 1 else f"has the relation {name} to"
    affirmed = built_in().get((name, arity), plain)
    return Phrase(affirmed, _denied(affirmed))


def name_of(constant: str) -> str:
    name = constant[:1].upper() + constant[1:]
    return name if constant_of(name) == constant else f"{CALLED} {constant}"


def constant_of(name: str) -> str | None:
    is_name = name[:1].isupper() and name.lower() not in RESERVED and name.lower() not in function_words()
    return name[0].lower() + name[1:] if is_name and not re.fullmatch(r"[U-Z]\d*", name) else None


def predicate_of(affirmed: Sequence[str]) -> str:
    """Make a predicate's name from its phrase, such as PaysDeposit from "pays a deposit"."""
    return "".join(word[0].upper() + word[1:] for word in affirmed if word not in ("is", *_ARTICLES))


def guessed_predicate(affirmed: Sequence[str], arity: int) -> str:
    """Name a phrase that is not built in. Articles stay, as "a little" is not "little", except the one in "is a"."""
    words = affirmed[1:] if affirmed[0] == "is" else affirmed
    if affirmed[0] == "is" and words[0] in ("a", "an") and (predicate_of(words), arity) not in built_in():
        words = words[1:]
    return "".join(word[0].upper() + word[1:] for word in words)


def third_person(verb: str) -> str:
    if verb in _IRREGULAR:
        return _IRREGULAR[verb]
    if re.search("[^aeiou]y$", verb):
        return verb[:-1] + "ies"
    return verb + ("es" if re.search("(ch|sh|s|zz|x|[^o]o)$", verb) else "s")


def _denied(affirmed: str) -> str:
    verb, space, rest = affirmed.partition(" ")
    if verb in ("is", "can"):
        return f"{'is not' if verb == 'is' else 'cannot'} {rest}"
    regular = re.sub("(?<=ch|sh|ss|zz|ho)es$|s$", "", re.sub("ies$", "ys", verb))
    stem = next((stem for stem, third in _IRREGULAR.items() if third == verb), regular)
    return f"does not {stem}{space}{rest}"


@cache
def built_in() -> dict[tuple[str, int], str]:
    """Return the phrase of each built-in predicate and relation, by its name and its number of arguments."""
    lines = Path(__file__).with_name("phrases.txt").read_text("utf-8").splitlines()
    listed = (phrase for line in lines if line and not line.startswith("#") for phrase in line.split(", "))
    exceptions = {predicate_of(phrase.split()): phrase for phrase in listed}
    phrases = {}
    for name, arity, is_noun, is_adjective in _built_in_words():
        words = re.sub("(?<=.)(?=[A-Z])", " ", name).lower()
        is_verb = not is_noun and not is_adjective and re.match(r"\w+s\b|can ", words)
        article = ("an " if words[0] in "aeiou" else "a ") if is_noun else ""
        phrases[name, arity] = exceptions.get(name) or (words if is_verb else f"is {article}{words}")
    return phrases


def _built_in_words() -> Iterator[tuple[str, int, bool, bool]]:
    for arity, file in [(1, "predicates.txt"), (2, "relations.txt")]:
        heading = ""
        for line in (WORDS / file).read_text("utf-8").splitlines():
            if line.startswith("#"):
                heading = line
            else:
                for name in re.findall(r"[A-Z]\w+", line):
                    yield name, arity, heading.endswith("nouns"), heading.endswith("adjectives")
