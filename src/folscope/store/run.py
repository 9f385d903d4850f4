"""A run folder. The output of `folscope score` is one too, without snapshots or checkpoints."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from folscope.errors import InputError
from folscope.store.files import atomic, read_marker
from folscope.store.records import SCHEMA, Record, as_table

RUN, TRAINED_TOKENS, PHASES, SWEEP = "run.json", "trained_tokens.json", "phases.json", "sweep.json"


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info: dict[str, Any] = read_marker(folder / RUN, "run")
        self.checkpoints = folder / "checkpoints"

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    def records_file(self, probe: str, step: int) -> Path:
        return self.folder / "records" / probe / f"{step:08}.parquet"

    def losses_file(self, of: Literal["tokens", "examples"], eval_set: str, step: int) -> Path:
        return self.folder / of / eval_set / f"{step:08}.parquet"

    def snapshot_file(self, step: int) -> Path:
        return self.folder / "snapshots" / f"{step:08}.safetensors"

    def snapshots(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("snapshots/[0-9]*.safetensors"))

    def snapshot(self, step: int | None) -> Path:
        """The weights after `step` updates, or the latest."""
        steps = self.snapshots()
        if not steps:
            raise InputError(f"{self.folder}: there are no snapshots.")
        if step is not None and step not in steps:
            raise InputError(f"{self.folder}: no snapshot at step {step}. It has {', '.join(map(str, steps))}.")
        return self.snapshot_file(steps[-1] if step is None else step)

    def record(self, probe: str, step: int, records: Iterable[Record]) -> None:
        self.record_steps(probe, step, ((step, record) for record in records))

    def record_steps(self, probe: str, last: int, records: Iterable[tuple[int, Record]]) -> None:
        table = as_table(probe, records, self.info.get("tokens_per_step"))
        with atomic(self.records_file(probe, last)) as partial:
            pq.write_table(table, partial)

    def forget_after(self, step: int) -> None:
        """Remove what was stored after the step that training goes on from. It will be made again."""
        stored = [path for kind in ("records", "tokens", "examples") for path in self._files(f"{kind}/*")]
        for path in stored + [self.snapshot_file(own) for own in self.snapshots()]:
            if int(path.stem) > step:
                path.unlink()

    def metrics(self) -> pd.DataFrame:
        """The long table, by step and then by probe."""
        table = pa.concat_tables([SCHEMA.empty_table(), *map(_read, self._files("records/*"))])
        table = table.sort_by([("step", "ascending"), ("probe", "ascending")])
        frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        return frame.astype({"step": "int64"})

    def losses(self, of: Literal["tokens", "examples"], eval_set: str) -> pd.DataFrame:
        tables = [_read(path) for path in self._files(f"{of}/{eval_set}")]
        return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame()

    def _files(self, pattern: str) -> list[Path]:
        return sorted(self.folder.glob(f"{pattern}/[0-9]*.parquet"))


def _read(path: Path) -> pa.Table:
    try:
        return pq.ParquetFile(path).read(use_threads=False)
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{path}: the file is damaged ({error}).") from None
