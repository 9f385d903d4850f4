"""The two ways to cut a source into rows. A row has `context` + 1 tokens: the inputs, and one more target."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from folscope.store.shards import TokenStream
from folscope.training.hyperparameters import TrainConfig
from folscope.training.plan import BatchPlan, Row

if TYPE_CHECKING:
    from folscope.training.rounds import Rounds

PADDING = -1  # as a target, a backend ignores it
_KEPT_IN_MEMORY = 16_000_000  # tokens of a source


class Piece(NamedTuple):
    """A stretch of a source's tokens."""

    start: int
    length: int


class Held(NamedTuple):
    """The tokens of a round of attempts, and for the policy gradient their `Policy` [token, 5]."""

    round: int
    tokens: np.ndarray
    policy: np.ndarray | None


class Packed(NamedTuple):
    """What one row holds. The first `leading` pieces come before its examples.

    A row of attempts has no pieces until it is `filled`. They are then of the round that it `held`.
    """

    source: str
    pieces: list[Piece]
    leading: int
    held: Held | None = None


@dataclass(frozen=True)
class Windows:
    """Rows follow one another through the stream, wherever examples begin. The last wraps round to the start."""

    stream: TokenStream
    context: int
    leading_pieces: ClassVar[int] = 0  # of each row, that come before its examples

    def __len__(self) -> int:
        """Return the number of rows."""
        return -(-len(self.stream) // self.context)

    def pieces(self, number: int) -> list[Piece]:
        return [Piece(number * self.context, self.context + 1)]


class WholeExamples:
    """A row is end-of-text, whole examples, and a little padding. Only an example that overfills a row is cut."""

    leading_pieces: ClassVar[int] = 1

    def __init__(self, stream: TokenStream, context: int) -> None:
        self.stream = stream
        lengths = np.concatenate([shard.lengths for shard in stream])
        starts = np.cumsum(lengths) - lengths
        lengths = np.minimum(lengths, context)
        row_of_example = best_fit(lengths.tolist(), context)
        # Short examples fill the last gaps. Without a shuffle, none of them would ever begin a row.
        by_row = np.lexsort((np.random.default_rng(0).random(len(lengths)), row_of_example))
        self._starts, self._lengths = starts[by_row], lengths[by_row]
        self._bounds = np.append(0, np.cumsum(np.bincount(row_of_example)))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def pieces(self, number: int) -> list[Piece]:
        end_of_text = Piece(len(self.stream) - 1, 1)  # every stream ends with one
        inside = slice(self._bounds[number], self._bounds[number + 1])
        return [end_of_text, *map(Piece, self._starts[inside].tolist(), self._lengths[inside].tolist())]


def best_fit(lengths: Iterable[int], capacity: int) -> np.ndarray:
    """Return the row of each example: the fullest one that still has room for it, or else a new one."""
    rows_with_room: dict[int, list[int]] = {}
    rooms = 0  # bit n is set while some row has room for exactly n tokens
    chosen, rows = [], 0
    for length in lengths:
        if enough := rooms >> length:
            room = length + (enough & -enough).bit_length() - 1
            row = rows_with_room[room].pop()
            if not rows_with_room[room]:
                rooms ^= 1 << room
        else:
            room, row = capacity, rows
            rows += 1
        chosen.append(row)
        rows_with_room.setdefault(room - length, []).append(row)
        rooms |= 1 << (room - length)
    return np.array(chosen)


class Separators(NamedTuple):
    """The tokens that end an example and a prompt, in data whose examples are read each on its own."""

    end: int
    answer: int


class Rows(NamedTuple):
    """What the model reads and is to predict, each [row, context]. A target that is not scored is PADDING."""

    inputs: np.ndarray
    targets: np.ndarray
    position_ids: np.ndarray | None = None  # of each input in its own example, if examples do not see each other
    policy: np.ndarray | None = None  # [row, context, 5], if some row is for the policy gradient. Elsewhere it is NaN


class Batches:
    """A run's training data, by step. With `separators`, rows hold whole examples, which cannot see each other."""

    def __init__(
        self,
        streams: Mapping[str, TokenStream],
        config: TrainConfig,
        context: int,
        separators: Separators | None = None,
        rounds: "Rounds | None" = None,
    ) -> None:
        self.rounds = rounds
        kind = WholeExamples if config.rows == "examples" or separators else Windows
        self.context = context
        self.separators = separators
        self.prompts_until = math.inf if config.loss == "all" else int(config.prompt_share * config.steps)
        self.packings = {name: kind(stream, context) for name, stream in streams.items()}
        sizes = {name: len(packing) for name, packing in self.packings.items()}
        sizes |= dict.fromkeys(rounds.sources if rounds else (), 1)  # `filled` chooses their rows
        self._small = {
            name: stream.read(0, len(stream)) for name, stream in streams.items() if len(stream) <= _KEPT_IN_MEMORY
        }
        self.plan = BatchPlan(config.order_seed or 0, config.batch, config.curriculum, sizes)

    def rows(self, step: int) -> list[Packed]:
        """Return the batch of the update that makes a step, from 1."""
        return list(map(self.packed, self.plan.rows(step)))

    def packed(self, row: Row) -> Packed:
        if (packing := self.packings.get(row.source)) is None:
            return Packed(row.source, [], 0)
        return Packed(row.source, packing.pieces(row.number), packing.leading_pieces)

    def filled(self, step: int) -> list[Packed]:
        """Return a step's batch with its attempts, which exist only once training has come to their round."""
        rows, rounds = self.rows(step), self.rounds
        return [
            rounds.row(row.source, step, slot, len(rows)) if rounds and not row.pieces else row
            for slot, row in enumerate(rows)
        ]

    def targets_in(self, rows: list[Packed], step: float = math.inf) -> int:
        """Count the targets that are scored."""
        if self.separators:
            return int((self.laid_out(rows, step).targets != PADDING).sum())
        return sum(piece.length for row in rows for piece in row.pieces) - len(rows)

    def laid_out(self, rows: list[Packed], step: float = math.inf) -> Rows:
        """Return what the model reads and is to predict in these rows, by default as at the end of training."""
        tokens = self.tokens(rows)
        inputs, targets = tokens[:, :-1].clip(0), tokens[:, 1:].copy()  # padding comes last, so no target depends on it
        if self.separators is None:
            return Rows(inputs, targets)
        columns = np.arange(self.context)
        starts = np.maximum.accumulate(np.where(inputs == self.separators.end, columns, 0), axis=1)

        def next_column_of(token: int) -> np.ndarray:
            found = np.where(targets == token, columns, self.context)
            return np.minimum.accumulate(found[:, ::-1], axis=1)[:, ::-1]

        in_prompt = next_column_of(self.separators.answer) < next_column_of(self.separators.end)
        scored = targets if step <= self.prompts_until else np.where(in_prompt, PADDING, targets)
        policy = None
        for number, (_, pieces, _, held) in enumerate(rows):
            if held and held.policy is not None:
                if policy is None:
                    policy = np.full((*targets.shape, held.policy.shape[1]), np.nan, np.float32)
                its = np.concatenate([held.policy[start : start + length] for start, length in pieces])[1:]
                policy[number, : len(its)] = its
                scored[number] = np.where(np.isnan(policy[number, :, 0]), PADDING, targets[number])
        return Rows(inputs, scored, columns - starts, policy)

    def tokens(self, rows: list[Packed]) -> np.ndarray:
        """Return the rows' tokens, [row, context + 1]."""
        batch = np.full((len(rows), self.context + 1), PADDING, np.int64)
        for line, row in zip(batch, rows, strict=True):
            tokens = np.concatenate([self._read(row, *piece) for piece in row.pieces] or [line[:0]])
            line[: len(tokens)] = tokens
        return batch

    def _read(self, row: Packed, start: int, length: int) -> np.ndarray:
        source = row.source
        if row.held:
            return row.held.tokens[start : start + length]
        if source in self._small and start + length <= len(self._small[source]):
            return self._small[source][start : start + length]
        return self.packings[source].stream.read(start, length)
