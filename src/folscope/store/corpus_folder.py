"""A corpus folder, read."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from folscope.errors import InputError
from folscope.store import migrations
from folscope.store.evalset import STANDARD_SETS, EvalSet, SetDescription
from folscope.store.files import is_readable_json, read_array, read_json, read_marker, read_table, sha256
from folscope.store.sections import validated
from folscope.store.shards import TokenStream

FORMULAS_FORMAT, ENGLISH_FORMAT, TASKS_FORMAT = 1, 2, 3  # a corpus has the earliest that can hold it
CORPUS_FORMAT = TASKS_FORMAT
MANIFEST, RECIPE, NOTES, DESCRIPTIONS = "manifest.json", "recipe.json", "left_out.txt", "sets.json"
TOKENIZER, SCHEMAS, SHARDS, SETS = "tokenizer.json", "schemas.parquet", "shards", "sets"
PROBLEMS, FORMS, LADDERS = "problems", "forms.npy", "ladders.parquet"
FORMULAS = f"{SHARDS}/formulas"
_ELSEWHERE = "Restore it from a copy, or build in a new folder."


def read_identity(folder: Path) -> dict[str, Any]:
    """Return the config sections that a corpus was begun with, whether or not its build has finished."""
    marker = MANIFEST if is_readable_json(folder / MANIFEST) else RECIPE
    stored = read_marker(folder / marker, "corpus", CORPUS_FORMAT, _ELSEWHERE)
    if not isinstance(stored.get("config"), dict):
        raise InputError(f"{folder / marker}: not written by folscope, or damaged. {_ELSEWHERE}")
    return migrations.corpus_identity_in_full(stored["config"])


class Corpus:
    """A corpus that has been built: its training tokens, their tags, and its test sets."""

    def __init__(self, folder: Path) -> None:
        if (folder / RECIPE).exists() and not (folder / MANIFEST).exists():
            raise InputError(f"{folder}: has no {MANIFEST}, so its build has not finished. Use `folscope resume`.")
        self.folder = folder
        self.manifest: dict[str, Any] = read_marker(folder / MANIFEST, "corpus", CORPUS_FORMAT)

    @cached_property
    def fingerprint(self) -> str:
        """The checksum of the manifest, which holds that of every other file."""
        return sha256(self.folder / MANIFEST)

    @property
    def identity(self) -> dict[str, Any]:
        """The identity of the recipe that it was built from."""
        return migrations.corpus_identity_in_full(self.manifest["config"])

    @cached_property
    def stream(self) -> TokenStream:
        return TokenStream(self.folder / SHARDS, self.manifest["shards"])

    @property
    def tasks(self) -> dict[str, dict[str, Any]]:
        """The functions that it was drawn from, by name. The study's corpus has none."""
        return dict(self.manifest.get("tasks", {}))

    def trained_forms(self) -> set[int]:
        """Return the keys of the forms in a task's training data."""
        return set(read_array(self.folder / FORMS).tolist())

    @property
    def notation(self) -> str:
        return "words" if self.tasks else str(self.manifest["config"]["corpus"]["notation"])

    @cached_property
    def formulas(self) -> TokenStream:
        """The same examples as `stream`, in the same order. Only an English corpus's differ."""
        return (
            TokenStream(self.folder / FORMULAS, self.manifest["shards"]) if self.notation == "english" else self.stream
        )

    @cached_property
    def schemas(self) -> pa.Table:
        return read_table(self.folder / SCHEMAS)

    @cached_property
    def tags(self) -> pd.DataFrame:
        """A column for each tag, and a row for each schema. The row of one that is not trained on is empty."""
        table = self.schemas if self.tasks else self.schemas.drop_columns(["text", "written"])
        tags = table.to_pandas(types_mapper={pa.int32(): pd.Int64Dtype(), pa.int64(): pd.Int64Dtype()}.get)
        return tags if self.tasks else tags.where(tags.pop("split") == "train")

    @cached_property
    def sets(self) -> dict[str, SetDescription]:
        """The test sets' descriptions. They are outside the manifest, so a rebuilt corpus keeps its fingerprint."""
        path = self.folder / DESCRIPTIONS
        if not path.exists():  # the first release did not write them
            return {name: STANDARD_SETS[name] for name in self.manifest["sets"]}
        return {name: validated(SetDescription, stored, str(path)) for name, stored in read_json(path).items()}

    def eval_set(self, name: str) -> EvalSet:
        return EvalSet.load(self.folder / SETS / f"{name}.parquet", self.sets[name])

    def damaged_files(self) -> list[str]:
        """Return the files that are missing, or whose checksums are not the manifest's."""
        return [
            name
            for name, checksum in self.manifest["files"].items()
            if not (self.folder / name).is_file() or sha256(self.folder / name) != checksum
        ]

    def verify(self) -> None:
        """Refuse a corpus that has a damaged file."""
        if damaged := self.damaged_files():
            advice = f"To build it again, run `folscope resume {self.folder}`."
            raise InputError(f"{self.folder / damaged[0]}: missing or changed since it was built. {advice}")
