"""A run folder. The output of `folscope score` is one too, without snapshots or checkpoints."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from folscope.errors import InputError
from folscope.store.corpus import Corpus
from folscope.store.files import atomic, read_marker
from folscope.store.records import SCHEMA, Record, as_table
from folscope.store.shards import TokenStream

RUN, TRAINED_TOKENS, PHASES, SWEEP = "run.json", "trained_tokens.json", "phases.json", "sweep.json"


class RunFolder:
    def __init__(self, folder: Path, info: dict[str, Any] | None = None) -> None:
        self.folder = folder
        self.info = info or read_marker(folder / RUN, "run")
        self.checkpoints = folder / "checkpoints"

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    def corpus(self, moved_to: Path | None = None) -> Corpus:
        """The corpus that it trained on."""
        if "sources" not in self.info:
            raise InputError(f"{self.folder}: nothing has been trained here.")
        folder = moved_to or self.folder / self.info["corpus"]["path"]
        if not folder.exists():
            raise InputError(f"{folder}: the run's corpus is not there. Give its folder with --corpus.")
        if (corpus := Corpus(folder)).fingerprint != self.info["corpus"]["fingerprint"]:
            raise InputError(f"{folder}: not the corpus that {self.folder} trained on.")
        return corpus

    def streams(self, corpus: Corpus) -> dict[str, TokenStream]:
        """Each source of its curriculum."""
        names = self.info["sources"]
        return {
            name: corpus.stream if name == "corpus" else TokenStream(self.folder / "sources" / name) for name in names
        }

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

    def records(self, probe: str, step: int) -> pa.Table:
        return _read(self.records_file(probe, step))

    def forget(self, step: int, probes: Iterable[str], snapshot: bool) -> None:
        for probe in probes:
            for path in (
                self.records_file(probe, step),
                *(self.losses_file(of, probe, step) for of in ("tokens", "examples")),
            ):
                path.unlink(missing_ok=True)
        if snapshot:
            self.snapshot_file(step).unlink(missing_ok=True)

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
