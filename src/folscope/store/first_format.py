"""Which release began a folder. The commands that go on there are read as that release read them."""

from pathlib import Path

from folscope.store.config_files import TODAY, Dialect
from folscope.store.corpus_folder import RECIPE
from folscope.store.files import is_marker, read_json
from folscope.store.old_configs import OldDialect
from folscope.store.run_folder import RUN
from folscope.store.run_info import RUN_FORMAT
from folscope.store.sweep_folder import SWEEP

_LAST_UNNOTED = 2  # up to this run format, a corpus and a sweep did not say


def first_format(folder: Path) -> int:
    """The run format of that release, for a run, scores, a corpus or a sweep. A new folder has today's."""
    markers = [folder / RUN, folder / RECIPE, folder / SWEEP]
    markers += sorted(folder.glob(f"runs/*/{RUN}"))  # a sweep may have lost its own
    runs = folder.absolute().parent
    if runs.name == "runs" and (runs.parent / "configs" / f"{folder.name}.toml").exists():
        markers.insert(0, runs.parent / SWEEP)  # it wrote this run's config
    for path in filter(is_marker, markers):
        marker = read_json(path)
        return marker.get("first_format") or (marker["format"] if path.name == RUN else _LAST_UNNOTED)
    return RUN_FORMAT


def is_from_earlier_release(folder: Path) -> bool:
    return first_format(folder) < RUN_FORMAT


def dialect_of(out: Path | None) -> Dialect:
    return OldDialect() if out and is_from_earlier_release(out) else TODAY
