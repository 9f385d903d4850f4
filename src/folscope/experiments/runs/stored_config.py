"""A config that a folder has stored, made ready for `folscope resume`. No code that it names is ever run."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from folscope.errors import InputError
from folscope.experiments.runs.run_config import Config, is_resumable
from folscope.store.config_files import DOWNLOAD, Table, merged, names_users_code
from folscope.store.corpus_folder import read_identity
from folscope.store.extensions import FROM_PYTHON, is_built_in
from folscope.store.run_folder import RUN
from folscope.store.run_info import Begun, Scored, read_run_info
from folscope.store.sections import differences, dotted, validated

_ANY_CONTEXT = 10_000_000  # a corpus stores none, as it decides no byte


def run_config(folder: Path, asked: Table) -> Config:
    """Return the config that continues the run or the branch in this folder."""
    info = read_run_info(folder / RUN)
    if isinstance(info, Scored):
        raise InputError(f"{folder}: holds the scores of {info.model}. To add to them, run `folscope score` again.")
    if isinstance(info, Begun):
        if info.config is None:
            raise InputError(f"{folder}: it was stopped before it stored its config. Run its own command again.")
        return _resumed(folder, info.config, asked)
    train = info.config.train
    if train.last_step < train.steps and info.has_reached(train.last_step):
        asked = past_its_stop(asked)
    return _resumed(folder, info.config.model_dump(), asked, reads_files=False)


def corpus_config(folder: Path, asked: Table) -> Config:
    """Return a config that builds the corpus in this folder."""
    identity = read_identity(folder)
    tasks = [task if is_built_in(task) else f"FILE.py:{task.partition(':')[0]}" for task in identity["task"]]
    return _resumed(folder, identity | {"task": tasks, "model": {"context": _ANY_CONTEXT}}, asked)


def with_settings(folder: Path, stored: Table, asked: Table, reads_files: bool = True) -> Config:
    """Lay settings over a stored config, and refuse those that would change its numbers.

    The result may still name stored code. Pass it through `needed_again` and `require_given` before it is used.
    """
    before = validated(Config, stored, str(folder)).completed()
    config = validated(Config, merged(stored, asked), "--set").completed()
    if changed := differences(_fixed_part(before, reads_files), _fixed_part(config, reads_files)):
        raise InputError(
            f"{folder}: this cannot change on resuming: {'; '.join(changed)}. Use a new folder, or `folscope branch`."
        )
    return config


def needed_again(config: Config, asked: Table, reads_files: bool = True) -> dict[str, str]:
    """Return the settings that the user has yet to give: all their code, and any data file that is not found."""
    needed = dict.fromkeys(_missing_files(config) if reads_files else (), "PATH")
    given = tuple(f"{key}." for key in dotted(asked))
    for key, value in dotted(config.model_dump(mode="json")).items():
        if names_users_code(key, value) and not f"{key}.".startswith(given):
            references = value if isinstance(value, list) else [value]
            needed[key] = ",".join(references).replace(FROM_PYTHON, "FILE.py")
    return needed


def require_given(folder: Path, needed: Mapping[str, str]) -> None:
    """Refuse to resume if any settings are needed, and spell them out."""
    if needed:
        settings = " ".join(f"--set {shlex.quote(f'{key}={value}')}" for key, value in needed.items())
        raise InputError(
            f"{folder}: this needs code or files of yours, and code that a folder names is never run. "
            f"Give them again: {settings}"
        )


def past_its_stop(asked: Table) -> Table:
    """Return the settings for work that has reached its `train.stop_at`. It is lifted, unless they set another."""
    if "train.stop_at" in dotted(asked):
        return asked
    return merged(asked, {"train": {"stop_at": None}}, keep_none=True)


def _resumed(folder: Path, stored: Table, asked: Table, reads_files: bool = True) -> Config:
    """Return a stored config with the settings on top, or refuse them or ask for more.

    With `reads_files`, the work needs the data files that the config names, and not only the folder's tokens.
    """
    config = with_settings(folder, stored, asked, reads_files)
    require_given(folder, needed_again(config, asked, reads_files))
    return config


def _fixed_part(config: Config, reads_files: bool) -> dict[str, Any]:
    """Return the keys that cannot change. Code and files may have moved, and are checked later by what they give."""
    files = [key for key in _files(config) if reads_files or key.startswith("sources.")]
    fixed: dict[str, Any] = {}
    for key, value in dotted(config.model_dump(mode="json")).items():
        if is_resumable(key):
            continue
        if key in files or key.endswith(".function"):
            fixed[key] = "yours"
        elif names_users_code(key, value):
            references = value if isinstance(value, list) else [value]
            fixed[key] = [re.sub(".*:", "FILE.py:", reference) for reference in references]
        else:
            fixed[key] = value
    return fixed


def _files(config: Config) -> dict[str, Path]:
    return {key: value for key, value in dotted(config.model_dump()).items() if isinstance(value, Path)}


def _missing_files(config: Config) -> list[str]:
    return [key for key, path in _files(config).items() if path != DOWNLOAD and not path.exists()]
