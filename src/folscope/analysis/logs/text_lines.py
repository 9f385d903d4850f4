"""The named numbers in a text log. Lines that differ only in their numbers have one wording, which is parsed once."""

import math
import re
import shlex
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from folscope.analysis.logs.log import COUNTERS
from folscope.store import reading

BAR = "progress bar"  # the counter of a bare "12/469". Its values are the share that is done
FIRST_NUMBER = "the first number of each line"  # the counter of lines like "250 val 3.2"

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_NOISE = re.compile(
    r"""^[^%]*%\|.*(?:it/s|s/it)\](?=\W*\w)        # a progress bar that other output ran into
    | (?=[\dA-Z.c])(?:                            # a quick test of the first character
      \b\d+%\|[^|]*\|                             # the drawn part of a bar
    | \b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\ +\d+\b
    | \b\d{2,4}(?P<mark>[-/])\d\d(?P=mark)\d{2,4}(?:T[\d:.]+Z?)?          # a date
    | (?<![\w.])\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?![\d.])(?:\ [AP]M\b)?     # a time
    | \b(?:INFO|DEBUG)\b | \.py:\d+ | \bcuda:\d+)""",
    re.VERBOSE,
)
_TIME = r"(?:\ ?(?:[mµun]?s|secs?|seconds|minutes|hours)|min|[mh])(?:/\w+)?|[a-z]+/s"
_NUMBER = re.compile(
    rf"""(?=[-+.\dnNiI])(?<![\w.@/])(?<!\w-)(?<!\d,)
    (?!(?<=\w\()[^()]{{1,30}}\)['"]?[:=])         # not within a name, as in "lr(1e-3): 0.2"
    (?:\d+/\d+\ ?=\ ?)?                           # the counts behind a share
    ([-+]?(?:[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d+)?|(?:\d+(?:\.\d+|\.(?=[eE)]))?|\.\d+)(?:[eE][-+]?\d+)?
        |(?<!of\ )(?i:nan|inf))|(?i:n/a|none|null))
    (?:\ ?/\ *(\d[\d,.]*\d|\d))?                  # a total
    ((?:{_TIME})(?![:=])|\ ?[KMGT]i?B|[%kKMBGTx])?   # a unit
    (?![\w/]|[.,]\d)""",
    re.VERBOSE,
)
_WORD = r"[^\W\d][\w/.@-]*"
# Words, perhaps a unit in brackets, and what may stand between a name and its number: "'loss': tensor("
_NAME = re.compile(
    rf"""(?<![\w/.@-])((?:{_WORD}\ ){{0,7}}{_WORD}(?:\ ?\([^()]{{1,30}}\))?)
    ['"]?(?:\s*[:=]\s*(?:[\w.]+\()?|\s+|(?=[\[(\#]))['"\[(\#]?\s*$""",
    re.VERBOSE,
)
_OPEN_BRACKET = re.compile(r"[\[(][^\[\](){}]*$")
_LONGEST_NAME = 200  # characters, with what follows it
_PROSE = re.compile(r"(?:^| )(?:to|from|at|of|in|on|by|for|with|and|than|after|took)$", re.IGNORECASE)
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
_MAY_END_A_PHRASE = ("step", "iter", "iteration", "epoch")  # as in "validate step" or "end of epoch"


class Field(NamedTuple):
    name: str
    context: tuple[str, ...]  # the other words before it, which may tell it from a namesake
    is_counter: bool = False
    is_time: bool = False
    is_ratio: bool = False  # "45/50" may be a share, or two measures
    is_in_prefix: bool = False  # in brackets before the line's counter, where a logger puts "(pid=42)"
    counters: tuple[str, ...] = ()  # those of its line


@dataclass
class Column:
    lines: array = field(default_factory=lambda: array("q"))
    values: array = field(default_factory=lambda: array("d"))
    has_decimals: bool = False
    unclear_commas: int = 0  # the numbers like 2,345, which may have a decimal comma

    def series(self) -> pd.Series:
        return pd.Series(np.array(self.values), np.array(self.lines))


def without_control_codes(line: str) -> str:
    return _CONTROL.sub("", line).replace("\u00a0", " ").replace("−", "-")


def scan(path: Path, step_column: str | None) -> tuple[dict[Field, Column], pd.Series]:
    """Return each field's numbers, and a number for the wording of each line that has digits."""
    counters = {*COUNTERS, "batch", (step_column or "step").lower().replace(" ", "_")}
    columns: dict[Field, Column] = {}
    wordings: dict[tuple[str | None, ...], tuple[int, list[tuple[int, float, Column]]]] = {}
    wording_of_line = Column()
    for number, line in reading.lines(path, mend=True):
        line = without_control_codes(line)
        parts = _NUMBER.split(_NOISE.sub("|", line))
        numbers = parts[1::4]
        if not numbers and not re.search(r"\d", line):
            continue
        del parts[1::4]
        wording = tuple(parts)
        if wording not in wordings:
            fields = _fields(parts, counters)
            targets = [(place, scale, columns.setdefault(key, Column())) for place, scale, key in fields]
            wordings[wording] = len(wordings), targets
        wording_number, targets = wordings[wording]
        wording_of_line.lines.append(number)
        wording_of_line.values.append(wording_number)
        for place, scale, column in targets:
            text = numbers[place]
            if "," in text:
                column.unclear_commas += text.count(",") == 1 and "." not in text
            try:
                column.values.append(float(text.replace(",", "")) * scale)
            except ValueError:  # n/a, None or null
                continue
            column.lines.append(number)
            column.has_decimals = column.has_decimals or not text.isdigit()
    return columns, wording_of_line.series()


def _fields(parts: list[str], counters: set[str]) -> list[tuple[int, float, Field]]:
    """Return each field of a wording, with its place and scale. Each number has three parts: text, total and unit."""
    fields = list(_named_numbers(parts, counters))
    own_counters = tuple(key.name for _, _, key in fields if key.is_counter)
    apart = () if own_counters else ("(own line)",)
    return [
        (place, scale, key._replace(counters=own_counters, context=(*key.context, *apart)))
        for place, scale, key in fields
    ]


def _named_numbers(parts: list[str], counters: set[str]) -> Iterator[tuple[int, float, Field]]:
    context: list[str] = []
    seen: set[str] = set()
    measures: set[Field] = set()
    last_qualifiers: list[str] = []
    for place, (before, total, unit) in enumerate(zip(parts[0::3], parts[1::3], parts[2::3], strict=False)):
        match = _NAME.search(before, max(0, len(before) - _LONGEST_NAME))
        name = match[1] if match and not _PROSE.search(match[1]) else ""
        context += re.findall(r"[^\W\d_]+", before[: match.start()] if match and name else before)
        scale = _MULTIPLES.get(unit, 1)
        counter, qualifiers = _as_counter(name, counters)
        if counter and counter not in seen and not (unit and scale == 1):
            context += qualifiers
            seen.add(counter)
            yield place, scale, Field(counter, tuple(context), is_counter=True)
        elif total and not name and total.isdigit() and BAR not in seen:
            context.append(f"{total}-batch")
            seen.add(BAR)
            yield place, 1 / (float(total) or math.inf), Field(BAR, (), is_counter=True)
        elif place == 0 and not (before.strip() or total or unit):
            yield place, 1, Field(FIRST_NUMBER, (), is_counter=True)
        elif name:
            is_time = bool(unit and re.fullmatch(_TIME, unit, re.VERBOSE))
            is_in_prefix = not seen and bool(_OPEN_BRACKET.search("".join(parts[: 3 * place + 1 : 3])))
            key = Field(name, tuple(context), is_time=is_time, is_ratio=bool(total), is_in_prefix=is_in_prefix)
            for distinction in (last_qualifiers, [f"#{place + 1}"]):  # of a name that a line gives twice
                if key in measures:
                    key = key._replace(context=(*key.context, *distinction))
            last_qualifiers = name.split()[:-1] or last_qualifiers
            if not measures:  # in "val loss: 2.1 acc: 0.4", "val" is also said of the accuracy
                context += last_qualifiers
            measures.add(key)
            yield place, scale, key


def _as_counter(name: str, counters: set[str]) -> tuple[str | None, list[str]]:
    """Return the counter that a name ends in, and the words before that."""
    for own in counters - {*COUNTERS, "batch"}:  # with --step-column updates, "dev_updates" is that counter too
        if name.lower().endswith((f"_{own}", f"/{own}")):
            return own, [name[: -len(own) - 1]]
    words = name.split()
    for start in range(len(words)):
        ending = "_".join(words[start:]).lower()
        is_whole = start == 0 or ending in _MAY_END_A_PHRASE or start < len(words) - 1
        if ending in counters and is_whole and "per" not in words[:start]:
            return ending, words[:start]
    return None, []


def pattern_advice(line: str) -> str:
    """List a line's numbers, and give a --pattern that has a group for each."""
    masked = _NOISE.sub(lambda noise: re.sub(r"\S+", "\0", noise[0]), line)  # a timestamp's numbers get no groups
    texts = re.split(r"((?<![\w.])-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)", masked)
    pattern = "^"
    numbers: dict[str, str] = {}
    for before, number in zip(texts[0::2], texts[1::2], strict=False):
        word = re.search(r"""\b([A-Za-z]\w*)['"]?[:= ]+$""", before, re.ASCII)
        name = word[1] if word and word[1] not in numbers else f"_{len(numbers) + 1}"
        numbers[name] = number
        literal = r"\s*".join(map(re.escape, before.split())).replace("\0", r"\S+")
        pattern += rf"\s*{literal}\s*(?P<{name}>[-+.\w]+)"
    found = ", ".join(f"{name} = {number}" for name, number in numbers.items())
    return f'Its numbers are {found}. Rename the counter\'s group "step" or "epoch" in --pattern {shlex.quote(pattern)}'
