"""The tasks, probes, sources and presets that other packages bring, by name. `logic` and `study` are two such packages.

A plugin is a package with a `plugin.toml` whose tables map names to "module:attribute", and perhaps a folder `presets`.
An installed one announces itself as an entry point of the group `folscope.plugins`. Its code is imported only when a
config or a folder uses one of its names.
"""

import pkgutil
import tomllib
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from folscope.errors import InputError

Table = Literal["tasks", "presentations", "mixers", "probes", "sources", "corpora", "statement-probes"]
_MANIFEST = "plugin.toml"


@cache
def _folders() -> list[Path]:
    folders = [path.parent for path in sorted(Path(__file__).parents[1].glob(f"*/{_MANIFEST}"))]
    for entry in entry_points(group="folscope.plugins"):
        spec = find_spec(entry.value)
        if spec is None or spec.origin is None or not Path(spec.origin).with_name(_MANIFEST).is_file():
            raise InputError(f'The plugin "{entry.name}" names {entry.value}, which is no package with a {_MANIFEST}.')
        folders.append(Path(spec.origin).parent)
    return folders


@cache
def names(table: Table) -> dict[str, str]:
    """Return every plugin's entries in a table, without importing any."""
    found: dict[str, str] = {}
    for folder in _folders():
        entries = tomllib.loads((folder / _MANIFEST).read_text("utf-8")).get(table, {})
        if taken := sorted(found.keys() & entries.keys()):
            raise InputError(f'{folder / _MANIFEST}: another plugin has "{taken[0]}" among its {table}. Rename it.')
        found |= entries
    return found


def load(table: Table, name: str) -> Any:
    """Import and return what a name stands for."""
    return pkgutil.resolve_name(names(table)[name])


def presets() -> dict[str, Path]:
    """Return the file of each preset. Those of folscope itself cannot be replaced."""
    found: dict[str, Path] = {}
    for folder in _folders():
        for path in sorted(folder.glob("presets/*.toml")):
            if found.setdefault(path.stem, path) != path:
                raise InputError(f"{path}: another plugin has a preset of this name. Rename it.")
    return found
