"""The grammar, which is wordings.tsv. Both the writing and the reading of English follow it.

Each row says a form, such as A ∨ B, at one level, from parts of a lower level. The levels end, so a formula can be too
deep to say. The first row that fits is the one that is written, and an empty cell repeats the row's first wording.
"""

import csv
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from folscope.logic.formula import Formula
from folscope.logic.syntax.parser import parse_formula

TRAINED, HELD_OUT = (0, 1, 2), 3  # the wordings. A statement keeps to one
SUBJECT = "subject"
WORD = re.compile(r"\{\w+\}|and/or|\w(?:[\w\u0300-\u036f'’+]|[-.](?=\w))*|\S")


class Row(NamedTuple):
    """The wordings of one form. `levels` has the level of each of its letters."""

    form: Formula | None
    levels: dict[str, str]
    texts: tuple[str, ...]


@cache
def grammar() -> dict[str, list[Row]]:
    """Return the rows of each level."""
    rows: dict[str, list[Row]] = {}
    with Path(__file__).with_name("wordings.tsv").open(encoding="utf-8") as file:
        for level, form, parts, *texts in list(csv.reader(file, delimiter="\t"))[1:]:
            named = parts.split()
            levels = {letter: named[min(place, len(named) - 1)] for place, letter in enumerate("ABCD") if named}
            row = Row(parse_formula(form) if form else None, levels, tuple(text or texts[0] for text in texts))
            rows.setdefault(level, []).append(row)
    return rows


def fixed(level: str) -> tuple[str, ...]:
    """Return the wordings of something that has no parts, such as "therefore"."""
    return grammar()[level][0].texts


@cache
def function_words() -> frozenset[str]:
    texts = (text for rows in grammar().values() for row in rows for text in row.texts)
    return frozenset(word for text in texts for word in WORD.findall(text) if word[0].isalpha())
