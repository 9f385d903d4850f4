"""Read what earlier releases stored as today's format. A folder is migrated as it is read, and is not rewritten."""

import hashlib
from collections.abc import Sequence
from typing import Any

from folscope.errors import InputError
from folscope.store.config_files import Table, merged
from folscope.store.contents import spaced_over
from folscope.store.evalset import EvalSet
from folscope.store.extensions import is_built_in
from folscope.store.sections import dotted

# What a stored config meant by leaving a key out: each default that has changed since, or that was not stored.
LEGACY_DEFAULTS: Table = {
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
# The probe that took the place of each retired one. The records of a retired probe stay.
SUCCESSORS = {"generation": "accuracy", "conclusions": "accuracy", "contrasts": "pairs", "ablation": "knockout"}
_RENAMED_PROBE_KEYS = {"dear": "expensive", "dear_points": "expensive_points"}
# Format 1 stored these with every kind of source.
_KEYS_OF_A_KIND: dict[str, Table] = {"prose": {"column": "text"}, "dyck": {"types": 4, "max_depth": 7}}
_USUAL_PRIMING_STEPS = 100
# A corpus is known by the bytes of its manifest. So a key that is newer than the first release is left out of that
# while it has the value that the first release behaved as. A new key of `corpus` or `eval` gets a place here.
_LATE_CORPUS_KEYS = {key: LEGACY_DEFAULTS[key] for key in ("task", "corpus", "eval")}


def upgraded(stored: Table) -> Table:
    """Return a stored config of any format in today's keys. One that has them already keeps its meaning."""
    probes = {_RENAMED_PROBE_KEYS.get(key, key): value for key, value in stored.get("probes", {}).items()}
    table = stored | {"probes": probes}
    for key, default in LEGACY_DEFAULTS.items():
        table[key] = default | table.get(key, {}) if isinstance(default, dict) else table.get(key, default)
    if "sources" in table:
        table["sources"] = {name: _with_own_keys(source) for name, source in table["sources"].items()}
    both_lists = [*table["probes"]["cheap"], *table["probes"]["expensive"]]
    taken = {reference.rpartition(":")[2] for reference in both_lists if not is_built_in(reference)}
    for key in ("cheap", "expensive"):
        table["probes"][key] = _with_successors(table["probes"][key], taken)
    return _with_priming_as_stages(table)


def refuse_retired(probe: str) -> None:
    """Refuse the name of a retired probe, and name its successor."""
    if probe in SUCCESSORS:
        raise InputError(f'The probe "{probe}" is retired. Use "{SUCCESSORS[probe]}".')


def _with_successors(probes: Sequence[str], taken: set[str]) -> list[str]:
    """Replace each retired probe by its successor, or drop it if a user's probe has `taken` that name."""
    today = (SUCCESSORS.get(probe, probe) for probe in probes if SUCCESSORS.get(probe) not in taken)
    return list(dict.fromkeys(today))


def _with_own_keys(source: Table) -> Table:
    """Drop the keys of other kinds of source, where those are unset or at their defaults."""
    of_others = (keys for kind, keys in _KEYS_OF_A_KIND.items() if kind != source.get("kind"))
    foreign: dict[str, Any] = {key: default for keys in of_others for key, default in keys.items()}
    return {key: value for key, value in source.items() if value not in (None, foreign.get(key))}


def _with_priming_as_stages(table: Table) -> Table:
    """Spell out `train.prose` and `train.priming_steps`, which were short for a first stage of prose."""
    train = dict(table["train"])
    path, steps = train.pop("prose", None), train.pop("priming_steps", None)
    if not path and not steps:
        return table | {"train": train}
    if train.get("stages"):
        return table
    steps = steps or min(_USUAL_PRIMING_STEPS, max(1, train["steps"] // 2))
    train["stages"] = [{"steps": steps, "mix": {"prose": 1.0}}, {"steps": None, "mix": {"corpus": 1.0}}]
    prose = {"kind": "prose", "column": "text"} | ({"path": path} if path else {})
    return table | {"train": train, "sources": merged({"prose": prose}, table.get("sources", {}))}


def corpus_identity_as_stored(identity: Table, late: Table = _LATE_CORPUS_KEYS) -> Table:
    """Return a corpus's identity without the late keys that have their legacy defaults."""
    return {
        key: corpus_identity_as_stored(value, late[key]) if isinstance(late.get(key), dict) else value
        for key, value in identity.items()
        if key not in late or value != late[key]
    }


def corpus_identity_in_full(stored: Table) -> Table:
    """Return a corpus's stored identity with the late keys filled in."""
    return stored if "task" in stored else merged(_LATE_CORPUS_KEYS, stored, keep_none=True)


def statements_fingerprint(statements: EvalSet) -> str:
    """Hash a set's examples as the first release printed them, whatever fields their class has gained since."""
    fields = ("text", "rule", "spans", "prompt", "edit", "variables", "depth", "operators", "steps")
    examples = (", ".join(f"{name}={getattr(example, name)!r}" for name in fields) for example in statements.examples)
    printed = ", ".join(f"Example({example})" for example in examples)
    return hashlib.sha256(f"[{printed}]".encode()).hexdigest()


def run_in_format_3(stored: Table) -> Table:
    """Migrate the content of a run.json of any format."""
    info = _run_from_format_1(stored) if stored["format"] == 1 else stored
    return _run_from_format_2(info) if info["format"] == 2 and info["kind"] != "begun" else info


def _run_from_format_1(stored: Table) -> Table:
    """Migrate to format 2. Format 1 named no kind of run, and had only the standard test sets."""
    if "identity" not in stored:
        return {"format": 2, "kind": "begun"}
    info = stored | {"format": 2, "origin": stored.get("priming_steps", 0)}
    if "model" in stored:
        return info | {"kind": "scored"}
    of_the_study = stored["config"]["corpus"]["notation"] == "study"  # as all of its presets have it
    claim_sets = ["study"] if of_the_study else []
    contents = _contents(stored["identity"], info["origin"], stored.get("step"))
    return info | {"kind": "trained", "claim_sets": claim_sets, "contents": contents}


def _contents(identity: Table, origin: int, reached: int | None) -> dict[str, list[int]]:
    """Infer the built-in probes' files from a run's schedule, since format 1 did not list them."""
    probes = identity["probes"]
    points = {f"records/{name}": probes[f"{key}_points"] for key in ("dear", "cheap") for name in probes[key]}
    points = {folder: count for folder, count in points.items() if ":" not in folder}
    points["snapshots"] = identity["train"]["snapshots"]
    steps = {folder: spaced_over(identity["train"]["steps"], origin, count) for folder, count in points.items()}
    return {folder: sorted(step for step in due if reached and step <= reached) for folder, due in steps.items()}


def _run_from_format_2(stored: Table) -> Table:
    """Migrate to format 3. Format 2 left out later keys at their defaults, and had a short form for priming."""
    info = stored | {"format": 3}
    if stored["kind"] == "scored":
        model = stored["identity"]["model"]
        of_a_run = "probes" in model
        return info | {"identity": stored["identity"] | {"model": identity_in_format_3(model) if of_a_run else model}}
    info |= {"identity": identity_in_format_3(stored["identity"]), "config": upgraded(stored["config"])}
    if lineage := stored.get("lineage"):
        info["lineage"] = lineage | {
            "parent_identity": identity_in_format_3(lineage["parent_identity"]),
            "first_training": upgraded({"train": lineage["first_training"]})["train"],
        }
    return info


def identity_in_format_3(old: Table) -> Table:
    """Migrate a run's identity. Earlier ones also held which probes run, and when."""
    is_primed = "prose" in old["sources"] and not old["train"]["stages"]
    full = upgraded(old | {"train": old["train"] | {"prose": is_primed}})
    identity = {key: full[key] for key in [*old, "task"] if key != "window"}
    identity["probes"] = {"precision": full["probes"]["precision"]}
    identity["sources"] = {name: _source_identity(source) for name, source in old["sources"].items()}
    if "branch" in old:
        identity["branch"] = _branch_identity(old["branch"])
    return identity


def _source_identity(source: Table) -> Table:
    unset = {"rules": None, "notation": None} if source["kind"] in ("corpus", "shuffled") else {}
    return unset | _with_own_keys(source)


def _branch_identity(branch: Table) -> Table:
    changed: Table = {}
    for key, value in branch["set"].items():
        if key.startswith("sources."):
            changed[key] = _source_identity(value)
        elif not key.startswith(("probes.", "window.")):
            changed[key] = dotted(LEGACY_DEFAULTS).get(key) if value is None else value
    return branch | {"set": changed} | ({"of": _branch_identity(branch["of"])} if "of" in branch else {})
