"""The batches of a branch: its parent's, with some data exchanged from a step on. They are a pure function too.

What a change does not touch stays in its row and at its step. Whole rows are exchanged first, and then examples.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from folscope.store.shards import TokenStream
from folscope.training.hyperparameters import CORPUS, Curriculum, TrainConfig
from folscope.training.packing import Batches, Packed, Piece, Separators
from folscope.training.plan import BatchPlan, Reordering, Row, mix_at, without_end
from folscope.training.rounds import Rounds

_FILLINGS, _DRAWS = 8, 24  # a gap gets the fullest of so many random fillings, each from so many examples


@dataclass(frozen=True, eq=False)
class Change:
    """What is different in the updates after step `after`.

    `curriculum` is counted from there. Rows of a source that it lacks are exchanged; with `remixes`, so are those
    beyond a source's share. `ratios` has each schema's new frequency over its old. A `placebo` takes out as much as
    the change would at each step, but at random, and puts in other data of the same sources.
    """

    after: int
    curriculum: Curriculum
    remixes: bool = False
    ratios: np.ndarray | None = None
    order_seed: int | None = None
    placebo: bool = False

    @cached_property
    def by_schema(self) -> np.ndarray:
        """The ratios, and last a 1 for the examples whose schema is NO_SCHEMA."""
        assert self.ratios is not None
        return np.append(self.ratios, 1.0)


class _Examples(NamedTuple):
    """Every example of a source."""

    starts: np.ndarray
    lengths: np.ndarray
    schemas: np.ndarray

    @classmethod
    def of(cls, stream: TokenStream) -> "_Examples":
        lengths = np.concatenate([shard.lengths for shard in stream])
        return cls(np.cumsum(lengths) - lengths, lengths, np.concatenate([shard.schemas for shard in stream]))


class _Part(NamedTuple):
    """As much of one example as a row holds."""

    piece: Piece
    schema: int
    is_unfinished: bool


class ChangedBatches(Batches):
    """A branch's batches. `config` is the first ancestor's, and `changes` has each generation's in order."""

    def __init__(
        self,
        streams: Mapping[str, TokenStream],
        config: TrainConfig,
        context: int,
        changes: Sequence[Change],
        separators: Separators | None = None,
        rounds: Rounds | None = None,
    ) -> None:
        super().__init__(streams, config, context, separators, rounds)
        self.changes = changes
        reorderings = [Reordering(c.after, c.order_seed) for c in changes if c.order_seed is not None]
        self.plan = replace(self.plan, curriculum=without_end(config.curriculum), reorderings=reorderings)
        self._chances: dict[tuple[int, str], np.ndarray] = {}

    def rows(self, step: int) -> list[Packed]:
        in_force = [(generation, change) for generation, change in enumerate(self.changes) if step > change.after]
        rows = self.plan.rows(step)
        for generation, change in in_force:
            rows = self._exchanged(rows, change, step, key=f"{self.plan.seed_at(step)}/{generation}")
        packed = list(map(self.packed, rows))
        for generation, change in in_force:
            if change.ratios is not None:
                packed = self._thinned(packed, generation, step)
        return packed

    def _exchanged(self, rows: list[Row], change: Change, step: int, key: str) -> list[Row]:
        curriculum = without_end(change.curriculum)
        own_plan = BatchPlan(_seed(key), self.plan.batch, curriculum, self.plan.sizes)
        spare = own_plan.rows(step - change.after)
        if change.remixes:
            room = Counter(row.source for row in spare)
        else:
            room = Counter(dict.fromkeys(mix_at(curriculum, step - change.after), len(rows)))
        leaving = []
        for slot, row in enumerate(rows):
            room[row.source] -= 1
            if room[row.source] < 0:
                leaving.append(slot)
            elif alike := next((other for other in spare if other.source == row.source), None):
                spare.remove(alike)

        rows = list(rows)
        if change.placebo:
            rng = np.random.default_rng(_seed(f"{key}/{step}"))
            for slot in np.argsort(rng.random(len(rows)))[: len(leaving)]:
                source = rows[slot].source
                rows[slot] = Row(source, int(rng.random() * self.plan.sizes[source]))
        else:
            for slot, row in zip(leaving, spare, strict=False):
                rows[slot] = row
        return rows

    def _thinned(self, rows: list[Packed], generation: int, step: int) -> list[Packed]:
        """Take some examples out of the rows, and draw others for the gaps."""
        change = self.changes[generation]
        parts = list(map(self._parts, rows))
        kept_shares = [self._kept_shares(change, row.source, its) for row, its in zip(rows, parts, strict=True)]
        sources = mix_at(without_end(change.curriculum), step - change.after)  # rows of others count as exchanged
        tokens = [
            part.piece.length * (row.source in sources) for row, its in zip(rows, parts, strict=True) for part in its
        ]
        kept_overall = np.average(np.concatenate(kept_shares), weights=tokens) if any(tokens) else 1.0

        thinned = []
        for slot, (row, its_parts, shares) in enumerate(zip(rows, parts, kept_shares, strict=True)):
            rng = np.random.default_rng(_seed(f"{self.plan.seed_at(step)}/{generation}/{step}/{slot}"))
            # One draw for a whole row leaves gaps that are wide enough for a rule whose share is raised.
            stays = rng.random(len(shares)) < kept_overall if change.placebo else rng.random() < shares
            thinned.append(row if stays.all() else self._refilled(row, its_parts, stays, generation, rng))
        return thinned

    def _parts(self, row: Packed) -> list[_Part]:
        if not row.pieces:  # attempts are not made on the problems that are left out
            return []
        examples, size = self._examples[row.source], len(self.packings[row.source].stream)
        parts = []
        for start, length in row.pieces[row.leading :]:
            while length:
                start %= size
                number = np.searchsorted(examples.starts, start, side="right") - 1
                rest = int(examples.starts[number] + examples.lengths[number]) - start
                taken = min(length, rest)
                parts.append(_Part(Piece(start, taken), int(examples.schemas[number]), taken < rest))
                start, length = start + taken, length - taken
        return parts

    @staticmethod
    def _kept_shares(change: Change, source: str, parts: list[_Part]) -> np.ndarray:
        """Return each part's chance to stay. Other sources than the corpus lose only what goes altogether."""
        ratios = change.by_schema[[part.schema for part in parts]]
        return np.minimum(1, ratios) if source == CORPUS else (ratios > 0).astype(float)

    def _refilled(
        self, row: Packed, parts: list[_Part], stays: np.ndarray, generation: int, rng: np.random.Generator
    ) -> Packed:
        """Put new examples before one that the row's end cuts short, and any padding after it."""
        kept = [part for part, it_stays in zip(parts, stays, strict=True) if it_stays]
        opening = row.pieces[: row.leading]
        if not opening and not stays[0]:
            opening = [Piece(len(self.packings[row.source].stream) - 1, 1)]  # an end-of-text
        whole = [part.piece for part in kept if not part.is_unfinished]
        unfinished = [part.piece for part in kept if part.is_unfinished]
        gap = self.context + 1 - sum(piece.length for piece in [*opening, *whole, *unfinished])
        filling = self._filling(row.source, generation, gap, rng, must_fill=not kept)
        return Packed(row.source, [*opening, *whole, *filling, *unfinished], len(opening))

    def _filling(
        self, source: str, generation: int, gap: int, rng: np.random.Generator, must_fill: bool
    ) -> list[Piece]:
        examples, chances = self._examples[source], self._cumulative_chances(generation, source)
        if not chances[-1]:
            return []
        drawn = np.searchsorted(chances, rng.random((_FILLINGS, _DRAWS)) * chances[-1], side="right")
        fillings = []
        for numbers in drawn:
            room, pieces = gap, []
            for piece in map(Piece, examples.starts[numbers].tolist(), examples.lengths[numbers].tolist()):
                if piece.length <= room:
                    pieces.append(piece)
                    room -= piece.length
            fillings.append((room, pieces))
        _, fullest = min(fillings, key=lambda filling: filling[0])
        if must_fill and not fullest:  # the examples are longer than a row
            return [Piece(int(examples.starts[drawn[0, 0]]), gap)]
        return fullest

    def _cumulative_chances(self, generation: int, source: str) -> np.ndarray:
        """Sum each example's chance of filling a gap. An ancestor's changes of share stay in force."""
        if (generation, source) not in self._chances:
            change = self.changes[generation]
            ratios = change.by_schema
            if change.placebo:
                chances = np.ones_like(ratios)
            elif source == CORPUS and ratios.max() > 1:
                chances = np.maximum(0, ratios - 1)
            else:
                chances = (ratios > 0).astype(float)
            for earlier in self.changes[:generation]:
                if earlier.ratios is not None:
                    chances = chances * (earlier.by_schema if source == CORPUS else earlier.by_schema > 0)
            self._chances[generation, source] = np.cumsum(chances[self._examples[source].schemas])
        return self._chances[generation, source]

    @cached_property
    def _examples(self) -> dict[str, _Examples]:
        return {name: _Examples.of(packing.stream) for name, packing in self.packings.items()}


def _seed(key: str) -> int:
    return int.from_bytes(hashlib.blake2s(key.encode(), digest_size=8).digest())
