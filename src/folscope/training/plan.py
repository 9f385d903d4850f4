"""Which rows each step sees: a pure function of the seed, the curriculum and the step."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from folscope.training.hyperparameters import Curriculum

_FEISTEL_ROUNDS = 6
_ENDLESS = 10**12  # steps


class Row(NamedTuple):
    """One sequence of a batch. `packing` says which tokens a source's row of this number holds."""

    source: str
    number: int


def rows_used(curriculum: Curriculum, batch: int, steps: int) -> Counter[str]:
    """Count the rows that the first `steps` steps take from each source."""
    used: Counter[str] = Counter()
    for length, mix in curriculum:
        rows_left = batch * min(length, steps)
        weights = {source: Fraction(str(mix[source])) for source in sorted(mix)}
        for source in sorted(mix):  # each takes its share of what is left, so no count ever goes down
            taken = int(rows_left * weights[source] / sum(weights.values()))
            used[source] += taken
            rows_left -= taken
            del weights[source]
        steps = max(0, steps - length)
    return used


def without_end(curriculum: Curriculum) -> Curriculum:
    """Return a curriculum whose last stage goes on. No earlier step's rows depend on its length."""
    return [*curriculum[:-1], (_ENDLESS, curriculum[-1][1])]


def stretch_of(curriculum: Curriculum, after: int, last: int) -> Curriculum:
    """Return the stages of the steps from `after` + 1 to `last`."""
    stages, begins = [], 0
    for length, mix in without_end(curriculum):
        if (steps := min(last, begins + length) - max(after, begins)) > 0:
            stages.append((steps, mix))
        begins += length
    return stages


def mix_at(curriculum: Curriculum, step: int) -> dict[str, float]:
    """Return the sources' weights at a step."""
    return stretch_of(curriculum, step - 1, step)[0][1]


def stage_start(curriculum: Curriculum, step: int) -> int:
    """Return the step after which this step's stage began."""
    return step - stretch_of(curriculum, 0, step)[-1][0]


class Reordering(NamedTuple):
    """The rows that have not been seen by step `after` come in another order."""

    after: int
    seed: int


@dataclass(frozen=True)
class BatchPlan:
    seed: int
    batch: int
    curriculum: Curriculum
    sizes: Mapping[str, int]  # the number of rows in each source
    reorderings: Sequence[Reordering] = ()  # the earliest first

    def rows(self, step: int) -> list[Row]:
        """Return the batch of the update that makes a step, from 1."""
        before = rows_used(self.curriculum, self.batch, step - 1)
        after = rows_used(self.curriculum, self.batch, step)
        return [self._row(source, turn) for source in after for turn in range(before[source], after[source])]

    def seed_at(self, step: int) -> int:
        return next((seed for after, seed in reversed(self.reorderings) if step > after), self.seed)

    def _row(self, source: str, turn: int) -> Row:
        size = self.sizes[source]
        epoch, place = divmod(turn, size)
        for after, seed in reversed(self.reorderings):
            seen = max(0, rows_used(self.curriculum, self.batch, after)[source] - epoch * size)  # of this pass
            if place >= seen:
                place = seen + shuffled(place - seen, size - seen, key=f"{seed}/{after}/{source}/{epoch}")
        return Row(source, shuffled(place, size, key=f"{self.seed}/{source}/{epoch}"))


def shuffled(place: int, count: int, key: str) -> int:
    """Return where a random permutation of range(count) sends `place`. A Feistel network needs no table for it."""
    bits = ((count - 1).bit_length() + 1) // 2
    mask = (1 << bits) - 1
    while True:
        left, right = place >> bits, place & mask
        for turn in range(_FEISTEL_ROUNDS):
            noise = hashlib.blake2s(f"{key}/{turn}/{right}".encode(), digest_size=8).digest()
            left, right = right, left ^ int.from_bytes(noise) & mask
        place = left << bits | right
        if place < count:
            return place
