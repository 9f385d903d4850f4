"""Which tokens each step sees: a pure function of the seed, the curriculum and the step."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

Curriculum = Sequence[tuple[int, Mapping[str, float]]]


class Window(NamedTuple):
    """`context` + 1 tokens of a source, from `start`. The last window of a source wraps round to its beginning."""

    source: str
    start: int


def windows_used(curriculum: Curriculum, batch: int, steps: int) -> Counter[str]:
    """How many windows the first `steps` steps take from each source."""
    used: Counter[str] = Counter()
    for length, mix in curriculum:
        rows, weights = batch * min(length, steps), {source: Fraction(str(mix[source])) for source in sorted(mix)}
        for source in sorted(mix):  # each takes its share of what is left, so no count ever goes down
            taken = int(rows * weights[source] / sum(weights.values()))
            used[source] += taken
            rows -= taken
            del weights[source]
        steps = max(0, steps - length)
    return used


@dataclass(frozen=True)
class BatchPlan:
    seed: int
    batch: int
    context: int
    curriculum: Curriculum
    tokens: Mapping[str, int]  # in each source

    def windows(self, step: int) -> list[Window]:
        """The batch of the update that makes step `step`, from 1."""
        before, after = (windows_used(self.curriculum, self.batch, done) for done in (step - 1, step))
        return [self._window(source, turn) for source in after for turn in range(before[source], after[source])]

    def _window(self, source: str, turn: int) -> Window:
        count = -(-self.tokens[source] // self.context)
        number, place = divmod(turn, count)
        return Window(source, self.context * shuffled(place, count, f"{self.seed}/{source}/{number}"))


def shuffled(place: int, count: int, key: str) -> int:
    """Where a random permutation of range(count) sends `place`. A Feistel network needs no table to say so."""
    bits = ((count - 1).bit_length() + 1) // 2
    mask = (1 << bits) - 1
    while True:
        left, right = place >> bits, place & mask
        for turn in range(6):
            noise = hashlib.blake2s(f"{key}/{turn}/{right}".encode(), digest_size=8).digest()
            left, right = right, left ^ int.from_bytes(noise) & mask
        place = left << bits | right
        if place < count:
            return place
