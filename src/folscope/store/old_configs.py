"""Configs as the releases of run formats 1 and 2 meant them, so that the command which began a folder resumes it."""

from pathlib import Path
from typing import Any

from folscope.store.config_files import Dialect, Table, merged
from folscope.store.retired_probes import with_successors
from folscope.store.sections import listed

# What a config meant by leaving a key out: each default that has changed since, or that was not stored.
UNSAID: Table = {
    "task": ["corpus"],
    "corpus": {"zipf": 0.0, "balance": "study"},
    "eval": {"conclusions": 0, "contrasts": 0, "nesting": 0, "without": []},
    "model": {
        "mlp_ratio": None,
        "positions": "learned",
        "convolution": 0,
        "activation": "gelu",
        "tied": True,
        "embedding_scale": 0.02,
    },
    "train": {
        "rows": "windows",
        "loss": "answers",
        "optimizer": "adamw",
        "rate": 3e-3,
        "muon_rate": 0.01,
        "schedule": "cosine",
        "decay_share": 0.5,
        "weight_decay": 0.1,
        "gradient_noise": False,
    },
    "probes": {
        "cheap": ["loss", "dyck", "circuits"],
        "expensive": ["dyck-controls", "pairs", "generation", "knockout", "samples"],
        "first_step": 1,
        "precision": "fp32",
    },
    "claims": [],
}
_RENAMED = {"probes": {"dear": "expensive", "dear_points": "expensive_points"}}
# Format 1 stored these with every kind of source.
_KEYS_OF_A_KIND: dict[str, Table] = {"prose": {"column": "text"}, "dyck": {"types": 4, "max_depth": 7}}
_USUAL_STEPS, _USUAL_PRIMING = 1000, 100


class OldDialect(Dialect):
    """It leaves a config that is spelt out in today's keys as it is."""

    def presets(self) -> dict[str, Path]:
        released = Path(__file__).with_name("released_presets").glob("*.toml")
        return super().presets() | {path.stem: path for path in released}

    def part(self, table: Table, folder: Path) -> Table:
        return dict(_with_code_found(_with_todays_keys(table), folder))

    def whole(self, table: Table) -> Table:
        return upgraded(table)


def upgraded(table: Table) -> Table:
    """A user's config or a stored one. A value of the wrong type is passed on, for validation to refuse."""
    table = _with_todays_keys(table)
    for key, unsaid in UNSAID.items():
        stated = table.setdefault(key, unsaid)
        if isinstance(stated, dict) and isinstance(unsaid, dict):
            table[key] = unsaid | stated
    if isinstance(table.get("sources"), dict):
        table["sources"] = {name: with_own_keys(source) for name, source in table["sources"].items()}
    if isinstance(table["probes"], dict):
        table["probes"] = _with_todays_probes(table["probes"])
    return _with_priming_as_stages(table) if isinstance(table["train"], dict) else table


def with_own_keys(source: Any) -> Any:
    """Without the keys of other kinds of source, where those are unset or at their defaults."""
    if not isinstance(source, dict):
        return source
    of_others = (keys for kind, keys in _KEYS_OF_A_KIND.items() if kind != source.get("kind"))
    foreign = {key: default for keys in of_others for key, default in keys.items()}
    return {key: value for key, value in source.items() if value not in (None, foreign.get(key))}


def _with_todays_keys(table: Table, section: str = "") -> Table:
    names = _RENAMED.get(section, {})
    return {
        names.get(key, key): _with_todays_keys(value, key) if isinstance(value, dict) else value
        for key, value in table.items()
    }


def _with_code_found(value: Any, folder: Path) -> Any:
    """FILE.py:function was also looked for in the working folder."""
    if isinstance(value, dict):
        return {key: _with_code_found(part, folder) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_code_found(part, folder) for part in value]
    file = value.rpartition(":")[0] if isinstance(value, str) else ""
    if file.endswith(".py") and Path(file).is_file() and not (folder / file).exists():
        return str(Path.cwd() / value)
    return value


def _with_todays_probes(probes: Table) -> Table:
    lists = {key: [probes[key]] if callable(probes[key]) else listed(probes[key]) for key in ("cheap", "expensive")}
    if not all(isinstance(references, list | tuple) for references in lists.values()):
        return probes
    both = [*lists["cheap"], *lists["expensive"]]
    return probes | {key: with_successors(references, both) for key, references in lists.items()}


def _with_priming_as_stages(table: Table) -> Table:
    """`train.prose` and `train.priming_steps` were short for a first stage of prose."""
    train = dict(table["train"])
    path, steps = train.pop("prose", None), train.pop("priming_steps", None)
    if not path and not steps:
        return table | {"train": train}
    if train.get("stages") or not isinstance(train.get("steps", _USUAL_STEPS), int):
        return table
    steps = steps or min(_USUAL_PRIMING, max(1, train.get("steps", _USUAL_STEPS) // 2))
    train["stages"] = [{"steps": steps, "mix": {"prose": 1.0}}, {"steps": None, "mix": {"corpus": 1.0}}]
    prose = {"kind": "prose", "column": "text"} | ({"path": path} if path else {})
    return table | {"train": train, "sources": merged({"prose": prose}, table.get("sources", {}))}
