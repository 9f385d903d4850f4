"""The file `problems.held_out`, checked for lines that were meant to match a prompt and do not."""

import re
from collections.abc import Container
from pathlib import Path

from folscope.data.definition import Example, steps_of
from folscope.data.splits import form_key
from folscope.errors import InputError
from folscope.progress import say
from folscope.store import reading

_SEPARATOR = re.compile(r"\t|[-=]>|[,;:|=]")  # between a prompt and its answer


class HeldOutPrompts:
    """The prompts of a file, one on each line. With no path, there are none."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.lines = {number: line for number, line in (reading.lines(path) if path else ()) if line.strip()}
        # Each way to read a line, and the trained prompt that it then stands for.
        self._as_prompt: dict[str, str | None] = dict.fromkeys(map(_spaced, self.lines.values()))
        pairs = (pair for line in self.lines.values() for pair in _pairs_in(line))
        self._as_pair: dict[tuple[str, str], str | None] = dict.fromkeys(pairs)

    def note(self, trained: Example) -> None:
        """Remember a trained prompt that a line has but for its spacing, or with a separator and its answer."""
        for step in steps_of(trained) if self.lines else ():
            for text in self._as_prompt.keys() & {_spaced(step.prompt), _spaced(_squeezed(step.prompt))}:
                self._as_prompt[text] = step.prompt
            if (pair := (_squeezed(step.prompt), _squeezed(step.answer))) in self._as_pair:
                self._as_pair[pair] = step.prompt

    def require_matched(self, met: Container[object], words: Container[str]) -> None:
        """Refuse a line that misspells a trained prompt, and count those that match nothing. `met` has the keys."""
        for number, line in self.lines.items():
            if meant := self._meant_by(line, words):
                raise InputError(
                    f'{self.path}:{number}: this line is no prompt, and "{meant[:100]}" would be trained on. '
                    "Write each prompt alone, as the task yields it, or delete the line."
                )
        if unmatched := [number for number, line in self.lines.items() if form_key(line) not in met]:
            say(
                f"{self.path}: {len(unmatched):,} of {len(self.lines):,} lines match no problem that was drawn. "
                f"The first is line {min(unmatched)}."
            )

    def _meant_by(self, line: str, words: Container[str]) -> str | None:
        """Return the trained prompt that a line stands for. A line of the task's own words may be another problem."""
        for pair, separator in _pairs_in(line).items():
            if self._as_pair[pair] and separator not in words:
                return self._as_pair[pair]
        return None if all(word in words for word in line.split()) else self._as_prompt[_spaced(line)]


def _pairs_in(line: str) -> dict[tuple[str, str], str]:
    """Return each way to read a line as a prompt and an answer, with its separator."""
    return {
        (_squeezed(line[: separator.start()]), _squeezed(line[separator.end() :])): separator[0]
        for separator in _SEPARATOR.finditer(line)
    }


def _spaced(text: str) -> str:
    return " ".join(re.findall(r"\w+|\S", text))


def _squeezed(text: str) -> str:
    return "".join(text.split()).strip("\"'")
