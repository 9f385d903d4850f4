"""A run folder. The output of `folscope score` is one too, without snapshots or checkpoints."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from folscope.errors import InputError
from folscope.store.corpus_folder import Corpus
from folscope.store.files import atomic, read_table, write_json
from folscope.store.records import DETAIL_KINDS, ORIGIN_PROBE, SCHEMA, TRAINING, Details, Record, as_table
from folscope.store.run_info import Begun, RunInfo, Trained, read_run_info
from folscope.store.shards import TokenStream

RUN, TRAINED_TOKENS, PHASES = "run.json", "trained_tokens.json", "phases.json"


def has_begun_training(folder: Path) -> bool:
    return (folder / RUN).exists() and not isinstance(read_run_info(folder / RUN), Begun)


class RunFolder:
    def __init__(self, path: Path, info: RunInfo | None = None) -> None:
        stored = info or read_run_info(path / RUN)
        if isinstance(stored, Begun):
            raise InputError(f"{path}: nothing has been trained here yet. The command that began it goes on.")
        self.path = path
        self.info: RunInfo = stored
        self.checkpoints = path / "checkpoints"
        self.start = path / "start"  # a branch keeps the checkpoint of its first step here

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def trained(self) -> Trained:
        if not isinstance(self.info, Trained):
            raise InputError(f"{self.path}: nothing has been trained here. It holds the scores of {self.info.model}.")
        return self.info

    def save_info(self) -> None:
        write_json(self.path / RUN, self.info.model_dump(mode="json"))

    def trained_on(self, corpus: Corpus | None) -> bool:
        return corpus is not None and corpus.fingerprint == self.trained.corpus.fingerprint

    def corpus(self, moved_to: Path | None = None) -> Corpus:
        """The corpus that it trained on."""
        link = self.trained.corpus
        folder = moved_to or self.path / link.path
        if not folder.exists():
            raise InputError(f"{folder}: the run's corpus is not there. Give its folder with --corpus.")
        corpus = Corpus(folder)
        if not self.trained_on(corpus):
            raise InputError(f"{folder}: not the corpus that {self.path} trained on.")
        return corpus

    def streams(self, corpus: Corpus) -> dict[str, TokenStream]:
        """Each source of its curriculum."""
        return {
            name: corpus.stream if name == "corpus" else TokenStream(self.path / "sources" / name)
            for name in self.trained.sources
        }

    def ratios_file(self, generation: int) -> Path:
        return self.path / "changes" / f"{generation}.npy"

    def parent(self) -> "RunFolder | None":
        """A branch's parent, if that is still where it was."""
        lineage = self.info.lineage if isinstance(self.info, Trained) else None
        if lineage is None or not has_begun_training(self.path / lineage.parent):
            return None
        parent = RunFolder((self.path / lineage.parent).resolve())
        return parent if parent.info.identity == lineage.parent_identity else None

    def snapshot_file(self, step: int) -> Path:
        return self.path / "snapshots" / f"{step:08}.safetensors"

    def snapshots(self) -> list[int]:
        return sorted(int(path.stem) for path in self.path.glob("snapshots/[0-9]*.safetensors"))

    def snapshot(self, step: int | None) -> Path:
        """The weights after `step` updates, or the latest."""
        steps = self.snapshots()
        if not steps:
            raise InputError(f"{self.path}: there are no snapshots.")
        if step is not None and step not in steps:
            raise InputError(f"{self.path}: no snapshot at step {step}. It has {', '.join(map(str, steps))}.")
        return self.snapshot_file(steps[-1] if step is None else step)

    def records_file(self, probe: str, step: int) -> Path:
        return self.path / "records" / probe / f"{step:08}.parquet"

    def has(self, probe: str, step: int) -> bool:
        return self.records_file(probe, step).exists()

    def record(self, probe: str, step: int, records: Iterable[Record]) -> None:
        self.record_steps(probe, step, ((step, record) for record in records))

    def record_steps(self, probe: str, last: int, records: Iterable[tuple[int, Record]]) -> None:
        table = as_table(probe, records, self.info.tokens_per_step)
        with atomic(self.records_file(probe, last)) as partial:
            pq.write_table(table, partial)

    def records(self, probe: str, step: int) -> pa.Table:
        return read_table(self.records_file(probe, step))

    def metrics(self) -> pd.DataFrame:
        """The long table, by step and then by probe."""
        origin = [(self.info.origin, Record("begins", 1))] if self.info.origin else []
        marker = as_table(ORIGIN_PROBE, origin, self.info.tokens_per_step)
        table = pa.concat_tables([marker, *map(read_table, self._files("records/*"))])
        table = table.sort_by([("step", "ascending"), ("probe", "ascending")])
        frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        return frame.astype({"step": "int64"})

    def details_file(self, kind: str, eval_set: str, step: int) -> Path:
        return self.path / kind / eval_set / f"{step:08}.parquet"

    def store_details(self, step: int, details: Details) -> None:
        with atomic(self.details_file(details.kind, details.set, step)) as partial:
            pq.write_table(details.table, partial)

    def details(self, kind: str, eval_set: str = "*") -> pd.DataFrame:
        tables = [read_table(path) for path in self._files(f"{kind}/{eval_set}")]
        return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame()

    def forget(self, step: int, probes: Iterable[str], snapshot: bool) -> None:
        for probe in probes:
            self.records_file(probe, step).unlink(missing_ok=True)
            for kind in DETAIL_KINDS:  # a probe's details are filed under its own name, as their kind or their set
                for path in self.path.glob(f"{kind}/*/{step:08}.parquet"):
                    if probe in (kind, path.parent.name):
                        path.unlink()
        if snapshot:
            self.snapshot_file(step).unlink(missing_ok=True)

    def forget_after(self, step: int) -> None:
        """Remove what was stored after the step that training goes on from. It will be made again."""
        tables = [path for kind in ("records", *DETAIL_KINDS) for path in self._files(f"{kind}/*")]
        for path in [*tables, *map(self.snapshot_file, self.snapshots())]:
            if int(path.stem) > step:
                path.unlink()

    def copy_past(self, parent: "RunFolder", step: int) -> None:
        """Take over what another run stored up to a step."""
        tables = [path for kind in ("records", *DETAIL_KINDS) for path in parent._files(f"{kind}/*")]
        for path in [*tables, *map(parent.snapshot_file, parent.snapshots())]:
            if int(path.stem) <= step and path.parent != parent.path / "records" / TRAINING:
                with atomic(self.path / path.relative_to(parent.path)) as partial:
                    shutil.copyfile(path, partial)
        if step:
            with atomic(self.records_file(TRAINING, step)) as partial:
                pq.write_table(parent.training_records().filter(pc.field("step") <= step), partial)

    def training_records(self) -> pa.Table:
        return pa.concat_tables([SCHEMA.empty_table(), *map(read_table, self._files(f"records/{TRAINING}"))])

    def set_aside(self, probe: str, label: str) -> Path:
        """Take a probe's records out of the long table, and keep them. Returns where."""
        kept = self.path / "superseded" / f"{probe}-{label}"
        kept.mkdir(parents=True, exist_ok=True)
        for path in self._files(f"records/{probe}"):
            shutil.move(path, kept / path.name)
        return kept

    def take_back(self, probe: str, label: str) -> None:
        """Undo `set_aside`, when that definition returns."""
        for path in self._files(f"superseded/{probe}-{label}"):
            (self.path / "records" / probe).mkdir(parents=True, exist_ok=True)
            shutil.move(path, self.path / "records" / probe / path.name)

    def _files(self, pattern: str) -> list[Path]:
        return sorted(self.path.glob(f"{pattern}/[0-9]*.parquet"))
