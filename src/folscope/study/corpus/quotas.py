"""How many examples of each rule meet the mixture, and which schemas they use."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folscope.study.corpus.schema import TRAIN


@dataclass(frozen=True)
class Quota:
    """A number of examples of one rule, which take its schemas in turn."""

    rule: str
    schemas: np.ndarray
    examples: int

    def at(self, places: np.ndarray) -> np.ndarray:
        return self.schemas[places % len(self.schemas)]

    def in_shard(self, shard: int, shards: int) -> np.ndarray:
        return self.at(np.arange(self.examples * shard // shards, self.examples * (shard + 1) // shards))


def rows_where(schemas: pa.Table, **wanted: object) -> np.ndarray:
    return np.flatnonzero(np.all([pc.equal(schemas[key], value).to_numpy() for key, value in wanted.items()], 0))


def quotas(schemas: pa.Table, lengths: np.ndarray, shares: Mapping[str, float], tokens: int) -> list[Quota]:
    """Plan the examples of each rule, at least one. Each written statement comes once, out of its rule's share."""
    written = rows_where(schemas, written=True, split=TRAIN)
    written_rules = schemas["rule"].take(written).to_numpy()
    planned = [Quota("written", written, len(written))] if len(written) else []
    for rule, share in shares.items():
        rows = rows_where(schemas, rule=rule, split=TRAIN, written=False)
        ends = np.cumsum(lengths[rows])
        rounds, rest = divmod(max(0, share * tokens - lengths[written[written_rules == rule]].sum()), ends[-1])
        examples = int(rounds) * len(rows) + int(np.searchsorted(ends - lengths[rows] / 2, rest))
        planned.append(Quota(rule, rows, max(1, examples)))
    return planned
