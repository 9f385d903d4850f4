"""What keeps the folders of earlier releases working. They are migrated as they are read, and not rewritten."""

from typing import Any

from folscope.store.spacing import spaced_over

# Format 1 stored every key with every kind of source.
_SELECTION = ("rules", "variables", "depth", "operators", "steps")
_SOURCE_KEYS = {
    "corpus": _SELECTION,
    "shuffled": _SELECTION,
    "prose": ("path", "column"),
    "dyck": ("types", "max_depth"),
}


def run_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named no kind and described no sets: it had only the standard ones."""
    if "identity" not in stored:
        return {"kind": "begun"}
    info = stored | {"format": 2, "origin": stored.get("priming_steps", 0)}
    if "model" in stored:
        model = stored["identity"]["model"]
        identity = stored["identity"] | {"model": _identity(model) if "probes" in model else model}
        return info | {"kind": "scored", "identity": identity}
    of_the_study = stored["config"]["corpus"]["notation"] == "study"  # as all of its presets have it
    claim_sets = ["study"] if of_the_study else []
    identity = _identity(stored["identity"])
    contents = _contents(identity, info["origin"], stored.get("step"))
    return info | {"kind": "trained", "identity": identity, "claim_sets": claim_sets, "contents": contents}


def _contents(identity: dict[str, Any], origin: int, reached: int | None) -> dict[str, list[int]]:
    """Format 1 did not list its files, but they follow from its schedule."""
    probes = identity["probes"]
    points = {f"records/{name}": probes[f"{key}_points"] for key in ("dear", "cheap") for name in probes[key]}
    points["snapshots"] = identity["train"]["snapshots"]
    steps = {folder: spaced_over(identity["train"]["steps"], origin, count) for folder, count in points.items()}
    return {folder: sorted(step for step in due if reached and step <= reached) for folder, due in steps.items()}


def _identity(identity: dict[str, Any]) -> dict[str, Any]:
    """A user's probes cannot change training, so they are no longer a part of a run's identity."""
    probes = dict(identity["probes"])
    for key in ("cheap", "dear"):
        probes[key] = [name for name in probes[key] if ":" not in name]
    sources = {
        name: {key: source[key] for key in ("kind", *_SOURCE_KEYS[source["kind"]])}
        for name, source in identity["sources"].items()
    }
    return identity | {"probes": probes, "sources": sources}
