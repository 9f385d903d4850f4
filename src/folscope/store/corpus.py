"""A corpus folder, read."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from folscope.errors import InputError
from folscope.store.evalset import EvalSet
from folscope.store.files import read_marker, sha256
from folscope.store.shards import TokenStream

MANIFEST, RECIPE, NOTES = "manifest.json", "recipe.json", "left_out.txt"
TOKENIZER, SCHEMAS, SHARDS, SETS = "tokenizer.json", "schemas.parquet", "shards", "sets"


class Corpus:
    def __init__(self, folder: Path) -> None:
        if (folder / RECIPE).exists() and not (folder / MANIFEST).exists():
            raise InputError(f"{folder}: the build has not finished. Run the same command again to continue it.")
        self.folder = folder
        self.manifest: dict[str, Any] = read_marker(folder / MANIFEST, "corpus")

    @cached_property
    def fingerprint(self) -> str:
        """The manifest holds every file's checksum, so its own stands for the whole corpus."""
        return sha256(self.folder / MANIFEST)

    @cached_property
    def stream(self) -> TokenStream:
        return TokenStream(self.folder / SHARDS, self.manifest["shards"])

    @cached_property
    def schemas(self) -> pa.Table:
        return pq.ParquetFile(self.folder / SCHEMAS).read()

    @property
    def set_names(self) -> list[str]:
        return list(self.manifest["sets"])

    def eval_set(self, name: str) -> EvalSet:
        return EvalSet.load(self.folder / SETS / f"{name}.parquet")

    def damaged_files(self) -> list[str]:
        return [
            name
            for name, checksum in self.manifest["files"].items()
            if not (self.folder / name).is_file() or sha256(self.folder / name) != checksum
        ]

    def verify(self) -> None:
        if damaged := self.damaged_files():
            raise InputError(f"{self.folder / damaged[0]}: missing or changed since the corpus was built.")
