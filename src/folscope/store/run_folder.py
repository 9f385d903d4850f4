"""A run folder. The output of `folscope score` is one too, without snapshots or checkpoints."""

import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from folscope.errors import MADE_AGAIN, InputError
from folscope.progress import say
from folscope.store import contents
from folscope.store.corpus_folder import TOKENIZER, Corpus
from folscope.store.extensions import UsersCode
from folscope.store.files import atomic, is_readable_json, read_table, write_json, write_table
from folscope.store.records import ORIGIN_PROBE, SCHEMA, TRAINING, Details, Record, as_table
from folscope.store.run_info import Begun, RunInfo, Trained, read_run_info
from folscope.store.shards import TokenStream, shard_files

RUN, TRAINED_TOKENS = "run.json", "trained_tokens.json"


def has_begun_training(folder: Path) -> bool:
    """Say whether a folder holds a run that got beyond its preparation."""
    return (folder / RUN).exists() and not isinstance(read_run_info(folder / RUN), Begun)


class RunFolder:
    """The files of one run, and `info`, the content of its run.json."""

    def __init__(self, path: Path, info: RunInfo | None = None, code: UsersCode | None = None) -> None:
        stored = info or read_run_info(path / RUN)
        if isinstance(stored, Begun):
            raise InputError(f"{path}: nothing has been trained here yet. Continue it with `folscope resume {path}`.")
        self.path = path
        self.code = code or UsersCode()  # what its user has given again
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

    def save_info(self, without: Collection[Path] = ()) -> None:
        """Write run.json, with a list of the files that the run has or should have."""
        files = self._expected_files()
        self.info.contents = contents.of_files(self.path, files.difference(without))
        write_json(self.path / RUN, self.info.model_dump(mode="json"))

    def remove(self, files: Collection[Path]) -> None:
        """Delete files, and unlist them first, so that a kill in between is not taken for damage."""
        if files:
            self.save_info(without=files)
        for path in files:
            path.unlink(missing_ok=True)

    def lost_files(self) -> list[Path]:
        """Return the records, details and snapshots that are missing or cut short."""
        files = self._expected_files().difference(self.discarded_snapshots())
        return sorted(path for path in files if not contents.is_whole(path))

    def lost_inputs(self) -> list[Path]:
        """Return the damaged ones among the sources' folders and the files that were copied from the corpus."""
        lost = []
        for name in sorted(self.trained.sources.keys() - {"corpus"}):
            try:
                self.source(name)
            except InputError:
                lost.append(self.path / "sources" / name)
        copies = [self.path / TOKENIZER, self.path / TRAINED_TOKENS]
        return lost + [path for path in copies if not is_readable_json(path)]

    def is_whole(self) -> bool:
        return not (self.lost_inputs() or self.lost_files() or self.unrecorded_steps())

    def discarded_snapshots(self) -> list[Path]:
        """Return the missing snapshots if all are gone, which a user may do to save space."""
        missing = self.missing_snapshots()
        return missing if len(missing) > 1 and not self.snapshots() else []

    def unrecorded_steps(self) -> set[int]:
        """Return the steps of training that have no record, though it went beyond them."""
        if not isinstance(self.info, Trained):
            return set()
        recorded = set(self.training_records()["step"].to_pylist())
        return set(range(1, max([self.info.step or 0, *recorded]) + 1)) - recorded

    def require_records(self) -> None:
        """Refuse a run that has lost records."""
        self._require("records/*")
        if gap := self.unrecorded_steps():
            steps = f"steps {min(gap):,} to {max(gap):,}"
            raise InputError(
                f"{self.records_file(TRAINING, max(gap))}: the records of {steps} are missing. {MADE_AGAIN}"
            )

    def _expected_files(self) -> set[Path]:
        return {*contents.listed(self.path, self.info.contents), *contents.on_disk(self.path)}

    def _require(self, folders: str) -> None:
        """Refuse a missing file. A whole folder that is gone was deleted on purpose, and only gets a warning."""
        missing = [
            path
            for path in contents.listed(self.path, self.info.contents)
            if path.parent.relative_to(self.path).match(folders) and not path.exists()
        ]
        if lost := next((path for path in missing if path.parent.exists()), None):
            raise InputError(
                f"{lost}: the file is missing. {MADE_AGAIN} To continue without it, delete its whole folder."
            )
        for folder in dict.fromkeys(path.parent for path in missing):
            say(f"Warning: {folder} has been deleted.")

    def trained_on(self, corpus: Corpus | None) -> bool:
        return corpus is not None and corpus.fingerprint == self.trained.corpus.fingerprint

    def corpus(self, moved_to: Path | None = None) -> Corpus:
        """Open the corpus that the run trained on."""
        link = self.trained.corpus
        folder = moved_to or self.path / link.path
        if not folder.exists():
            raise InputError(f"{folder}: the run's corpus is not there. Move it back, or link this path to it.")
        corpus = Corpus(folder)
        if not self.trained_on(corpus):
            raise InputError(f"{folder}: not the corpus that {self.path} trained on.")
        return corpus

    def streams(self, corpus: Corpus) -> dict[str, TokenStream]:
        """Open each source of the run's curriculum."""
        return {name: corpus.stream if name == "corpus" else self.source(name) for name in self.trained.sources}

    def source(self, name: str) -> TokenStream:
        stream = TokenStream(self.path / "sources" / name)
        if len(stream) != self.trained.sources[name]:
            raise InputError(f"{shard_files(stream.folder, stream.count)[1]}: the file is missing. {MADE_AGAIN}")
        return stream

    def ratios_file(self, generation: int) -> Path:
        return self.path / "changes" / f"{generation}.npy"

    def parent(self) -> "RunFolder | None":
        """Return a branch's parent, if that is still where it was."""
        lineage = self.info.lineage if isinstance(self.info, Trained) else None
        if lineage is None or not has_begun_training(self.path / lineage.parent):
            return None
        parent = RunFolder((self.path / lineage.parent).resolve(), code=self.code)
        return parent if parent.info.identity == lineage.parent_identity else None

    def snapshot_file(self, step: int) -> Path:
        return self.path / "snapshots" / f"{step:08}.safetensors"

    def snapshots(self) -> list[int]:
        """Return the steps that have a snapshot."""
        return sorted(int(path.stem) for path in contents.by_step(self.path, contents.SNAPSHOTS, "safetensors"))

    def missing_snapshots(self) -> list[Path]:
        expected = map(self.snapshot_file, self.info.contents.get(contents.SNAPSHOTS, ()))
        return [path for path in expected if not path.exists()]

    def snapshot(self, step: int | None) -> Path:
        """Return the file of the weights after `step` updates, or of the latest."""
        steps = self.snapshots()
        expected = self.info.contents.get(contents.SNAPSHOTS, [])
        wanted = max([*steps, *expected], default=None) if step is None else step
        if wanted in expected and wanted not in steps:
            raise InputError(f"{self.snapshot_file(wanted)}: the file is missing. {MADE_AGAIN}")
        if not steps:
            raise InputError(f"{self.path}: there are no snapshots.")
        if step is not None and step not in steps:
            raise InputError(f"{self.path}: no snapshot at step {step}. It has {', '.join(map(str, steps))}.")
        return self.snapshot_file(steps[-1] if step is None else step)

    def records_file(self, probe: str, step: int) -> Path:
        return self.path / "records" / probe / f"{step:08}.parquet"

    def has(self, probe: str, step: int) -> bool:
        """Say whether a probe has records at a step."""
        return self.records_file(probe, step).exists()

    def record(self, probe: str, step: int, records: Iterable[Record]) -> None:
        """Store a probe's records of one step."""
        self.record_steps(probe, step, ((step, record) for record in records))

    def record_steps(self, probe: str, last: int, records: Iterable[tuple[int, Record]]) -> None:
        """Store the records of several steps in one file, which is named after the `last`."""
        write_table(self.records_file(probe, last), as_table(probe, records, self.info.tokens_per_step))

    def records(self, probe: str, step: int) -> pa.Table:
        return read_table(self.records_file(probe, step))

    def latest_accuracy(self) -> float | None:
        """Return the last value of the curve test/accuracy, without reading the other records."""
        files = self._files("records/accuracy")
        overall = (pc.field("set") == "test") & pc.field("rule").is_null() & pc.field("symbol").is_null()
        values = read_table(files[-1]).filter(overall & (pc.field("metric") == "accuracy"))["value"] if files else []
        return values[0].as_py() if len(values) else None

    def metrics(self) -> pd.DataFrame:
        """Return the long table, sorted by step and then by probe."""
        self.require_records()
        origin = [(self.info.origin, Record("begins", 1))] if self.info.origin else []
        marker = as_table(ORIGIN_PROBE, origin, self.info.tokens_per_step)
        table = pa.concat_tables([marker, *map(read_table, self._files("records/*"))])
        table = table.sort_by([("step", "ascending"), ("probe", "ascending")])
        frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        return frame.astype({"step": "int64"})

    def details_file(self, kind: str, eval_set: str, step: int) -> Path:
        return self.path / kind / eval_set / f"{step:08}.parquet"

    def store_details(self, step: int, details: Details) -> None:
        write_table(self.details_file(details.kind, details.set, step), details.table)

    def details(self, kind: str, eval_set: str = "*") -> pd.DataFrame:
        """Return the stored tables of one kind, such as completions, for one test set or for all."""
        self._require(f"{kind}/{eval_set}")
        tables = [read_table(path) for path in self._files(f"{kind}/{eval_set}")]
        return pa.concat_tables(tables, promote_options="default").to_pandas() if tables else pd.DataFrame()

    def forget(self, step: int, probes: Iterable[str], snapshot: bool) -> None:
        """Remove what some probes stored at a step, and perhaps its snapshot."""
        names = {*probes, *([contents.SNAPSHOTS] if snapshot else [])}
        of_step = (path for path in contents.on_disk(self.path) if int(path.stem) == step)
        # A probe's details are filed under its own name, as their kind or their set.
        self.remove([path for path in of_step if names.intersection(path.parent.relative_to(self.path).parts)])

    def forget_after(self, step: int) -> None:
        """Remove what was stored after the step that training goes on from. It will be made again."""
        self.trained.step = self.trained.step and min(step, self.trained.step)
        files = self._expected_files()
        self.remove([path for path in files if int(path.stem) > step])

    def copy_past(self, parent: "RunFolder", step: int, only: Collection[Path] | None = None) -> None:
        """Take over what another run stored up to a step, or `only` these files."""
        for path in contents.on_disk(parent.path):
            copy = self.path / path.relative_to(parent.path)
            if int(path.stem) <= step and copy.parent != self.path / "records" / TRAINING and copy in (only or [copy]):
                with atomic(copy) as partial:
                    shutil.copyfile(path, partial)
        if step:
            write_table(self.records_file(TRAINING, step), parent.training_records().filter(pc.field("step") <= step))

    def training_records(self) -> pa.Table:
        return pa.concat_tables([SCHEMA.empty_table(), *map(read_table, self._files(f"records/{TRAINING}"))])

    def set_aside(self, probe: str, label: str) -> Path:
        """Move a probe's records out of the long table, and return the folder that keeps them."""
        kept = self.path / "superseded" / f"{probe}-{label}"
        kept.mkdir(parents=True, exist_ok=True)
        stored = self._files(f"records/{probe}")
        listed = [path for path in contents.listed(self.path, self.info.contents) if path.parent.name == probe]
        self.save_info(without=stored + listed)
        for path in stored:
            shutil.move(path, kept / path.name)
        return kept

    def take_back(self, probe: str, label: str) -> None:
        """Undo `set_aside`, when that definition returns."""
        for path in self._files(f"superseded/{probe}-{label}"):
            (self.path / "records" / probe).mkdir(parents=True, exist_ok=True)
            shutil.move(path, self.path / "records" / probe / path.name)

    def _files(self, pattern: str) -> list[Path]:
        return contents.by_step(self.path, pattern)
