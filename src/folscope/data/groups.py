"""Groups of training examples, as users name them for `--without` and `why`."""

import re
from collections.abc import Sequence

import numpy as np

from folscope.data.tags import rows_with, wanted_values
from folscope.errors import InputError
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import suggestion

_TAGGED = re.compile(r"([\w-]+)\s*[=: ]\s*(.+)")
_MOST_DEFAULTS = 8


def names_in(group: str) -> list[str]:
    """A group may join several names with commas, as in "MT,DS" or "MT,depth=3-4"."""
    return [part.strip() for part in re.split(r",(?!\s*\d+\]?\s*(?:,|$))", group) if part.strip()]


class TagGroups:
    """A name is a tag with a value or a range, as in "length=3-4", or a text that only one tag has as a value."""

    def __init__(self, corpus: Corpus) -> None:
        self.tags = corpus.tags

    def select(self, name: str, where: str, other_names: Sequence[str] = ()) -> np.ndarray:
        """A flag for each of the corpus's schemas."""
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
        """The values of the first tag that has a few texts, or else the two halves of the first that has numbers."""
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
