"""A preset or a TOML file, with settings on top, read as one table."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from folscope.errors import InputError
from folscope.store import plugins, reading
from folscope.store.extensions import FROM_PYTHON, UsersCode
from folscope.store.sections import listed, suggestion, validated

Table = dict[str, Any]
Settings = Sequence[str] | Mapping[str, Any]  # as on the command line, or from Python
DOWNLOAD = Path("download")  # in place of a benchmark's path
_RETIRED_PRESETS = {"demo": "laptop"}
_PATH_KEYS = {"tokenizer_file", "lexicon", "rules", "written", "folio", "logicbench", "prose", "path"}
# The keys that may name a user's code. `folscope resume` relies on these to run none that a folder names.
_KEYS_OF_CODE = {"factory", "function"}
_LISTS_OF_CODE = {"cheap", "expensive", "claims", "task", "mixers"}


def read(source: str | Path, settings: Settings = (), with_presets: bool = True) -> Table:
    """Read a preset or a file with settings on top. Without presets, this is what the user spelt out."""
    table = _file(str(source), Path(), (), with_presets)
    for change in _changes(settings):
        table = merged(table, change)
    return table


def settings_table(settings: Settings) -> Table:
    """Return the settings alone, as a table. A None stays in it, to restore a default wherever it is merged."""
    table: Table = {}
    for change in _changes(settings):
        table = merged(table, change, keep_none=True)
    return table


def read_toml(path: Path) -> Table:
    """Read one TOML file as it stands."""
    try:
        return tomllib.loads(reading.text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not TOML: {error}.") from None
    except ValueError:
        raise InputError(f"{path}: {reading.TOO_MANY_DIGITS}.") from None


def _changes(settings: Settings) -> list[Table]:
    if isinstance(settings, Mapping):
        changes = [nested(key, value) for key, value in settings.items()]
    else:
        changes = [parse_setting(setting) for setting in settings]
    return [with_paths(change, Path()) for change in changes]


def _file(name: str, beside: Path, within: tuple[Path, ...], with_presets: bool) -> Table:
    known = plugins.presets()
    if name in known and not with_presets:
        return {}
    path = known.get(name, beside / name)
    if name in _RETIRED_PRESETS and not path.is_file():
        raise InputError(f'The preset "{name}" is retired. Use "{_RETIRED_PRESETS[name]}".')
    if not path.is_file():
        raise InputError(f"{path}: neither a file nor a preset. {suggestion(name, known)}")
    if path.resolve() in within:
        raise InputError(f"{path}: the file extends itself.")
    try:
        table = with_paths(read_toml(path), path.parent)
    except RecursionError:
        raise InputError(f"{path}: its tables are nested too deeply.") from None
    if not table:
        raise InputError(f"{path}: the file sets nothing.")
    if "extends" not in table:
        return table
    parent = _file(str(table.pop("extends")), path.parent, (*within, path.resolve()), with_presets)
    return merged(parent, table)


def parse_setting(setting: str) -> Table:
    """Parse `key=value`, where the value is TOML, or `none` for the default, or else text."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not key:
        raise InputError(f'--set {setting}: write key=value, as in "train.steps=100".')
    value: Any
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = None if text.lower() == "none" else text
    except (ValueError, RecursionError):
        raise InputError(f"--set {key}: the value is too long a number, or is nested too deeply.") from None
    if key.rpartition(".")[2] in _PATH_KEYS and isinstance(value, int | float):  # a folder named 2024
        value = text
    return nested(key, value)


def nested(dotted_key: str, value: Any) -> Table:
    """Return a table with one value, such as {"train": {"steps": 3}} for "train.steps" and 3."""
    for key in reversed(dotted_key.split(".")):
        value = {key: value}
    return dict(value)


def merged(under: Mapping[str, Any], over: Mapping[str, Any], keep_none: bool = False) -> Table:
    """Lay one table over another. A None removes its key, unless `keep_none` is set."""
    both = dict(under)
    for key, value in over.items():
        if isinstance(value, dict):
            value = merged(both[key] if isinstance(both.get(key), dict) else {}, value, keep_none)
        both[key] = value
    return {key: value for key, value in both.items() if keep_none or value is not None}


def names_users_code(key: str, value: Any) -> bool:
    """Say whether a value of a dumped config, under its dotted key, names any function that is not built in."""
    references = value if isinstance(value, list) else [value]
    is_code = key.rpartition(".")[2] in _KEYS_OF_CODE | _LISTS_OF_CODE
    return is_code and any(isinstance(reference, str) and ":" in reference for reference in references)


def with_paths(table: Mapping[str, Any], folder: Path, parents: tuple[str, ...] = ()) -> Table:
    """Resolve a table's paths, and the files of its functions, against a folder."""
    return {key: _placed(key, value, folder, parents) for key, value in table.items()}


def _placed(key: str, value: Any, folder: Path, parents: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return with_paths(value, folder, (*parents, key))
    if key in _KEYS_OF_CODE or parents[-1:] == ("sources",):
        return _code_beside(value, folder)
    if key in _LISTS_OF_CODE and isinstance(references := listed(value), list | tuple):
        return [_code_beside(reference, folder) for reference in references]
    if (*parents[-1:], key) in [("train", "init"), ("problems", "tokenizer")] and isinstance(value, str | Path):
        beside = folder / Path(value).expanduser()  # or else it names a Hugging Face model
        is_local = value not in ("words", "characters") and Path(str(beside).rpartition("@")[0] or beside).exists()
        return str(beside if is_local else value)
    if parents[-2:-1] == ("problems",):  # a tag may have any name
        return value
    if key == "held_out" and parents[-1:] == ("problems",) and isinstance(value, str):
        return str(folder / Path(value).expanduser())
    names_rules = key == "rules" and "sources" in parents
    is_fetched = key in ("folio", "logicbench") and value == str(DOWNLOAD)
    if key in _PATH_KEYS and isinstance(value, str) and not (names_rules or is_fetched):
        return str(folder / Path(value).expanduser()) if value else None
    return value


def _code_beside(reference: Any, folder: Path) -> Any:
    if not isinstance(reference, str) or ":" not in reference:
        return reference
    file, _, name = reference.rpartition(":")
    return reference if file == FROM_PYTHON else f"{folder / Path(file).expanduser()}:{name}"


def users_code(settings: Settings) -> UsersCode:
    """Read the settings that give a run's task or model again."""
    return validated(UsersCode, merged({}, settings_table(settings)), "--set")
