"""Build any task's corpus. Every file is a function of the recipe, so a build can resume, and a file be remade."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from folscope import deadline
from folscope.errors import InputError, holds_another
from folscope.progress import say
from folscope.store import migrations
from folscope.store.capacity import require_space
from folscope.store.corpus_folder import CORPUS_FORMAT, DESCRIPTIONS, MANIFEST, NOTES, RECIPE, SCHEMAS, SHARDS, Corpus
from folscope.store.extensions import without_hashes
from folscope.store.files import (
    claim,
    is_readable_json,
    read_marker,
    refuse_if_occupied,
    sha256,
    write_json,
    write_text,
)
from folscope.store.sections import differences

_NOTES_SHOWN = 20
_ELSEWHERE = "Restore it from a copy, or build in a new folder."


class CorpusRecipe(Protocol):
    """What the engine needs of a task: a way to make the folder that it trains and tests on."""

    @property
    def identity(self) -> dict[str, Any]:
        """The config sections that decide the corpus's bytes. A file counts by its content."""

    @property
    def generator(self) -> str:
        """A hash of what a half-built corpus also depends on."""

    @property
    def format(self) -> int: ...

    @property
    def tokens(self) -> int: ...

    @property
    def vocabulary(self) -> int: ...

    @property
    def bytes_on_disk(self) -> int: ...

    @property
    def notes(self) -> Sequence[str]:
        """A line for each piece of input that was not used."""

    def require_current(self, corpus: Corpus) -> None:
        """Refuse a built corpus of this identity, if a user's code has changed since."""

    def write(self, folder: Path) -> dict[str, Any]:
        """Write whatever is missing but the manifest, and return the counts and checksums that go into that."""


def build(recipe: CorpusRecipe, folder: Path) -> Corpus:
    """Build a corpus in a folder, or finish, repair and check the one that is there."""
    marker = MANIFEST if (folder / MANIFEST).exists() else RECIPE
    refuse_if_occupied(folder, marker)
    if not (folder / marker).exists():
        require_space(folder, recipe.bytes_on_disk)
    heading = {"format": recipe.format, "config": migrations.corpus_identity_as_stored(recipe.identity)}
    with claim(folder, marker):
        is_built = is_readable_json(folder / MANIFEST)
        if not (folder / SCHEMAS).exists() and not is_built:  # nothing depends on it yet
            write_json(folder / RECIPE, heading | {"generator": recipe.generator})
        begun = read_marker(folder / (MANIFEST if is_built else RECIPE), "corpus", CORPUS_FORMAT, _ELSEWHERE)
        stored = migrations.corpus_identity_in_full(begun["config"])
        if changed := differences(without_hashes(stored), without_hashes(recipe.identity)):
            raise holds_another(folder, "a different corpus", changed)
        if is_built:
            _repair(recipe, Corpus(folder))
            recipe.require_current(Corpus(folder))
        elif begun["generator"] == recipe.generator:
            write_json(folder / MANIFEST, heading | _written(recipe, folder))
        else:
            raise InputError(f"{folder}: another version of folscope began this build. Choose another folder.")
    deadline.reached("The corpus is built.")
    return Corpus(folder)


def _written(recipe: CorpusRecipe, folder: Path) -> dict[str, Any]:
    for note in recipe.notes[:_NOTES_SHOWN]:
        say(note)
    if len(recipe.notes) > _NOTES_SHOWN:
        say(f"… and {len(recipe.notes) - _NOTES_SHOWN:,} more, in {folder / NOTES}")
    write_text(folder / NOTES, "".join(note + "\n" for note in recipe.notes))
    return recipe.write(folder)


def _repair(recipe: CorpusRecipe, corpus: Corpus) -> None:
    """Build damaged files again beside the corpus, and put them back if their checksums are the manifest's."""
    folder, checksums = corpus.folder, corpus.manifest["files"]
    damaged = corpus.damaged_files()
    if not (folder / NOTES).exists():
        damaged.append(NOTES)
    if (folder / DESCRIPTIONS).exists() and not is_readable_json(folder / DESCRIPTIONS):
        damaged.append(DESCRIPTIONS)
    if not damaged:
        return
    say(f"{folder / damaged[0]}: missing or damaged. Rebuilding it.")
    spare = folder / ".mending.partial"
    shutil.rmtree(spare, ignore_errors=True)
    try:
        for name in checksums.keys() - set(damaged):
            if name == SCHEMAS or name.startswith(SHARDS):  # these take the time, and a build keeps those that it finds
                (spare / name).parent.mkdir(parents=True, exist_ok=True)
                (spare / name).symlink_to((folder / name).resolve())
        _written(recipe, spare)
        for name in damaged:
            if name in checksums and not ((spare / name).exists() and sha256(spare / name) == checksums[name]):
                raise InputError(f"{folder / name}: this version of folscope builds it differently. {_ELSEWHERE}")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (spare / name).replace(folder / name)
    finally:
        shutil.rmtree(spare, ignore_errors=True)
