"""One row of the long table, which is all that analysis and reports read."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd
import pyarrow as pa

from folscope.store.files import atomic


class Record(NamedTuple):
    """One measurement, as a probe yields it. The step, the tokens seen and the probe's name are added to it.

    `set`, `rule`, `symbol`, `layer` and `head` say what it is of, and each combination of them becomes a curve.
    `stderr` is the standard error of `value`, and `n` the number of things that were averaged.
    """

    metric: str
    value: float
    set: str | None = None
    rule: str | None = None
    symbol: str | None = None
    layer: int | None = None
    head: int | None = None
    stderr: float | None = None
    n: int | None = None


TRAINING = "train"  # the probe of the training loop's own records
ORIGIN_PROBE = "main-stage"  # one row of the long table marks the step at which that began, if it is not 0
DETAIL_KINDS = ("tokens", "examples", "completions", "attention", "passes")


class Details(NamedTuple):
    """What a built-in probe keeps beside its records: a row for each token, example or completion of a set."""

    kind: str
    set: str
    table: pa.Table


SCHEMA = pa.schema(
    {
        "step": pa.int64(),
        "tokens": pa.int64(),
        "probe": pa.string(),
        "set": pa.string(),
        "rule": pa.string(),
        "metric": pa.string(),
        "symbol": pa.string(),
        "layer": pa.int64(),
        "head": pa.int64(),
        "value": pa.float64(),
        "stderr": pa.float64(),
        "n": pa.int64(),
    }
)


def as_table(probe: str, records: Iterable[tuple[int, Record]], tokens_per_step: int | None) -> pa.Table:
    """Return a probe's records, each with its step, as rows of the long table."""
    rows = [
        record._asdict()
        | {"step": step, "tokens": tokens_per_step and step * tokens_per_step, "probe": probe}
        | {"value": float(record.value)}
        for step, record in records
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def save_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table to a CSV file atomically."""
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_csv(frame, file)


def write_csv(frame: pd.DataFrame, file: IO[str]) -> None:
    """Write CSV in which text that a spreadsheet would take for a formula gets a leading apostrophe."""
    texts = frame.select_dtypes(exclude=["number", "bool"]).astype("string")
    safe = {name: texts[name].str.replace(r"^([=+@\t\r-].)", r"'\1", regex=True) for name in texts}
    frame.assign(**safe).to_csv(file, index=False, lineterminator="\n")
