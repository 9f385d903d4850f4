"""Minimal pairs: a valid statement, and the same with one edit in its conclusion that makes it invalid."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from random import Random

from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax.parser import Malformed, links, parse

OPPOSITE = {"add ¬": "remove ¬", "∧ to ∨": "∨ to ∧", "True to False": "False to True", "other name": "other name"}
OPPOSITE |= {second: first for first, second in OPPOSITE.items()}
_PREDICATE = re.compile(r"\b[PR]\d+\b")


def edits(text: str) -> Iterator[tuple[str, str]]:
    """Yield each edit of a schema's last conclusion or side, as its kind and the edited text."""
    start = (links(text) or [0])[-1]
    head, tail = text[:start], text[start:]

    def edited(match: re.Match[str], new: str) -> str:
        return head + tail[: match.start()] + new + tail[match.end() :]

    for match in re.finditer("(?<!¬)¬(?=[PR])", tail):
        yield "remove ¬", edited(match, "")
    for match in _PREDICATE.finditer(tail):
        if not tail[: match.start()].endswith(("¬", "x ", "y ", "z ")):
            yield "add ¬", edited(match, "¬" + match[0])
        for other in dict.fromkeys(_PREDICATE.findall(head)):
            if other[0] == match[0][0] and other not in _PREDICATE.findall(tail):
                yield "other name", edited(match, other)
    for match in re.finditer("[∧∨]|True|False", tail):
        new = {"∧": "∨", "∨": "∧", "True": "False", "False": "True"}[match[0]]
        if len(new) > 1 or _stands_alone(tail, match.start()):
            yield f"{match[0]} to {new}", edited(match, new)


def _stands_alone(text: str, place: int) -> bool:
    """Say whether a connective is alone in its brackets. If not, an edit would mix ∧ and ∨, as training never does."""
    marked = text[:place] + "#" + text[place + 1 :]
    while (shorter := re.sub(r"\([^()#]*\)", "", marked)) != marked:
        marked = shorter
    return not re.search("[∧∨][^()]*#|#[^()]*[∧∨]", marked)


def balanced_edits(rng: Random, texts: Iterable[str]) -> list[tuple[int, str, str]]:
    """Choose (which text, the kind of edit, the edited text), with each kind as frequent as its opposite."""
    chosen: list[tuple[int, str, str]] = []
    counts: Counter[str] = Counter()
    for number, text in enumerate(texts):
        options = list(edits(text))
        rng.shuffle(options)
        options.sort(key=lambda option: counts[option[0]] - counts[OPPOSITE[option[0]]])
        for kind, edited in options:
            if _is_refuted(edited):
                chosen.append((number, kind, edited))
                counts[kind] += 1
                break
    room = {kind: min(counts[kind], counts[OPPOSITE[kind]]) for kind in counts}
    kept = []
    for pair in chosen:
        room[pair[1]] -= 1
        kept += [pair] * (room[pair[1]] >= 0)
    return kept


@cache
def _is_refuted(text: str) -> bool:
    try:
        return is_valid(parse(text)) is False
    except Malformed:
        return False
