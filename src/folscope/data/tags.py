"""Tags are how users name data: in a split, a source, `--without` and a group of `why`."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from folscope.data.definition import Example, Tags
from folscope.errors import InputError
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import listed, suggestion

_TAGGED = re.compile(r"([\w-]+)\s*[=: ]\s*(.+)")
_MOST_DEFAULTS = 8
_RANGE = re.compile(r"(-?\d{1,18})(?:\s*(?:[-–,]|\.\.)\s*(-?\d{1,18}))?")


def wanted_values(given: Any) -> tuple[int, int] | tuple[str, ...]:
    """Read a range of whole numbers, such as [3, 5], "3-5" or 4, or some texts, such as ["odd", "even"]."""
    if isinstance(given, str) and (match := _RANGE.fullmatch(given.strip("[] "))):
        given = [int(match[1]), int(match[2] or match[1])]
    values = listed(given) if isinstance(given, str | list | tuple) else [given]
    if values and all(isinstance(value, str | bool) for value in values):
        return tuple(map(str, values))
    if len(values) not in (1, 2) or not all(isinstance(value, int) for value in values) or values[0] > values[-1]:
        raise ValueError("expected an integer range with the lowest first, as in [1, 4], or a list of strings.")
    return values[0], values[-1]


Wanted = Annotated[tuple[int, int] | tuple[str, ...], BeforeValidator(wanted_values)]


def is_among(value: int | str | None, wanted: Wanted) -> bool:
    if isinstance(wanted[0], str):
        return value in wanted
    return isinstance(value, int) and wanted[0] <= value <= int(wanted[1])


def matches(tags: Tags, selection: Mapping[str, Wanted]) -> bool:
    return all(is_among(tags.get(name), wanted) for name, wanted in selection.items())


def _as_several(given: Any) -> Any:
    return [given] if isinstance(given, dict) and given else given or ()


# Each selection must be met by the problem itself, or by one of its steps or parts.
Combination = Annotated[tuple[dict[str, Wanted], ...], BeforeValidator(_as_several)]


def tag_sets(problem: Example) -> list[Tags]:
    """Return a problem's tags, and those of each of its steps and parts together with them."""
    inner = [*(step.tags for step in problem.steps), *problem.parts]
    return [problem.tags, *({**problem.tags, **tags} for tags in inner)]


def has(problem: Example, combination: Sequence[Mapping[str, Wanted]]) -> bool:
    """Say whether each selection of a combination is met by a problem, or by one of its steps or parts."""
    candidates = tag_sets(problem) if combination else []
    return all(any(matches(tags, selection) for tags in candidates) for selection in combination)


def rows_with(table: pd.DataFrame, name: str, wanted: Wanted, where: str) -> np.ndarray:
    """Flag the rows of a table of tags that have a wanted value. It is an error if none has."""
    if name not in table:
        raise InputError(f'{where}: there is no tag "{name}". {suggestion(name, table.columns)}')
    values = sorted(table[name].dropna().unique().tolist())
    chosen = [value for value in values if is_among(value, wanted)]
    absent = [text for text in wanted if isinstance(text, str) and text not in values]
    if absent or not chosen:
        asked = f'"{absent[0]}"' if absent else f"from {wanted[0]} to {wanted[1]}"
        has = f"{values[0]} to {values[-1]}" if isinstance(values[0], int) else ", ".join(values[:20])
        raise InputError(f"{where}: no training example has {name} {asked}. They have {has}.")
    return table[name].isin(chosen).to_numpy(bool)


def names_in(group: str) -> list[str]:
    """Split a group that joins several names with commas, as in "MT,DS" or "MT,depth=3-4"."""
    return [part.strip() for part in re.split(r",(?!\s*\d+\]?\s*(?:,|$))", group) if part.strip()]


class TagGroups:
    """A name is a tag with a value or a range, as in "length=3-4", or a text that only one tag has as a value."""

    def __init__(self, corpus: Corpus) -> None:
        self.tags = corpus.tags

    def select(self, name: str, where: str, other_names: Sequence[str] = ()) -> np.ndarray:
        """Flag the corpus's schemas that are in the named group."""
        values = self._text_values()
        owners = [tag for tag in values if name in values[tag]]
        if len(owners) > 1:
            raise InputError(f'{where}: several tags have the value "{name}". Write "{owners[0]}={name}".')
        if owners:
            return rows_with(self.tags, owners[0], (name,), where)
        if match := _TAGGED.fullmatch(name):
            tag = match[1] if match[1] in self.tags else match[1].lower()
            try:
                wanted = (match[2],) if tag in values else wanted_values(match[2])
            except ValueError as error:
                raise InputError(f"{where} {name}: {error}") from None
            return rows_with(self.tags, tag, wanted, where)
        hint = suggestion(name, [*(value for its in values.values() for value in its), *other_names], shown=self.tags)
        raise InputError(f'{where}: "{name}" is no value of a tag, and no source. {hint} Write it as in "length=3-4".')

    def defaults(self) -> list[str]:
        """Name the values of the first tag that has a few texts, or else the halves of the first with numbers."""
        for tag, values in self._text_values().items():
            if 1 < len(values) <= _MOST_DEFAULTS:
                return [f"{tag}={value}" for value in values]
        for tag in self.tags.select_dtypes("number"):
            numbers = sorted(self.tags[tag].dropna().unique())
            if half := len(numbers) // 2:
                return [f"{tag}={numbers[0]}-{numbers[half - 1]}", f"{tag}={numbers[half]}-{numbers[-1]}"]
        return []

    def rule_named(self, name: str, where: str) -> str:
        """Return the value of the tag `rule` that a user means by this name."""
        return name

    def of_rule(self, name: str, where: str) -> np.ndarray:
        """Flag the schemas of a rule whose share of the tokens is to change."""
        raise InputError(f"{where} is for the study's corpus. To reweight a task's tags, set train.stages.")

    def _text_values(self) -> dict[str, list[str]]:
        return {tag: sorted(self.tags[tag].dropna().unique()) for tag in self.tags.select_dtypes(exclude="number")}
