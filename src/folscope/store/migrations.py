"""What keeps the folders of earlier releases working. They are migrated as they are read, and not rewritten."""

from typing import Any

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
    return info | {"kind": "trained", "identity": _identity(stored["identity"]), "claim_sets": claim_sets}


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
