"""The file `problems.held_out`, checked for lines that were meant to match a prompt and do not."""

import re
from collections.abc import Container
from pathlib import Path

from folscope.data.definition import Example, steps_of
from folscope.data.splits import form_key
from folscope.errors import InputError
from folscope.progress import say
from folscope.store import reading


class HeldOutPrompts:
    """A prompt a line. With no path, there are none."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.lines = {number: line for number, line in (reading.lines(path) if path else ()) if line.strip()}
        self._twins: dict[str, str | None] = dict.fromkeys(map(_squeezed, self.lines.values()))

    def note(self, trained: Example) -> None:
        """Remember a trained prompt that a line has but for its spacing, or with its answer after it."""
        for step in steps_of(trained) if self.lines else ():
            for text in map(_squeezed, [step.prompt, step.prompt + step.answer]):
                if text in self._twins:
                    self._twins[text] = step.prompt

    def require_matched(self, met: Container[object], words: Container[str]) -> None:
        """Refuse a line that matched no problem, unless it may just never have been drawn. `met` has the keys."""
        unmatched = {number: line for number, line in self.lines.items() if form_key(line) not in met}
        for number, line in unmatched.items():
            unknown = [word for word in line.split() if word not in words]
            if twin := self._twins[_squeezed(line)]:
                cause = f'"{twin[:100]}" would be trained on'
            elif unknown:
                cause = f'"{unknown[0][:50]}" is no word of the task'
            else:
                continue
            raise InputError(
                f"{self.path}:{number}: this line matches no prompt, and {cause}. "
                "Write each prompt alone, as the task yields it, or delete the line."
            )
        if unmatched:
            say(
                f"{self.path}: {len(unmatched):,} of {len(self.lines):,} lines match no problem that was drawn. "
                f"The first is line {min(unmatched)}."
            )


def _squeezed(text: str) -> str:
    return re.sub(r"""[\s,;|="']+""", "", text.casefold())
