"""What keeps the folders of earlier releases working. They are migrated as they are read, and not rewritten."""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from folscope.store.files import is_readable_json, read_json
from folscope.store.spacing import spaced_over

# Format 1 stored every key with every kind of source.
_SELECTION = ("rules", "variables", "depth", "operators", "steps")
_SOURCE_KEYS = {
    "corpus": _SELECTION,
    "shuffled": _SELECTION,
    "prose": ("path", "column"),
    "dyck": ("types", "max_depth"),
}
_PAGE_HEAD = re.compile(r'<link rel="icon" href="data:,">\n<title>(.*) · folscope</title>')
_TABLES = {"claims", "transitions", "sensitivity", "controls", "order", "scores", "completions"}
_SECTION_TABLES = {"the-law": ("exponents", "predictions"), "the-goal": ("goal", "goal-by-run")}
_WHY_TABLES = {"kinds", "rules", "parts", "groups", "trials"}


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


def unlisted_page(path: Path) -> str | None:
    """The text of a page, if folscope drew it. Earlier releases kept no other record of a report."""
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    return text if _PAGE_HEAD.search(text) else None


def is_page_of(page: str, sources: Sequence[Path]) -> bool:
    """Its title has the names of its sources, and it gives the path of a log as that was typed."""
    title = html.unescape(_PAGE_HEAD.findall(page)[0])
    if title != ", ".join(source.resolve().name for source in sources):
        return False
    logs = re.search(r"<p>These are the curves from (.*)", page)
    return logs is None or html.unescape(logs[1]).startswith(str(sources[0]))


def unlisted_report_files(folder: Path, page: str | None) -> list[str]:
    """Those that were written with this page, and the stored verdicts."""
    names = ["claims.json"] if _holds_verdicts(folder / "claims.json") else []
    if page is None:
        return names
    figures = re.findall(r'<figure id="([^"/\\]+)">', page)
    names += [f"figures/{figure}.{form}" for figure in figures for form in ("svg", "pdf", "csv")]
    if (folder / "why.json").exists():
        tables = _WHY_TABLES
    else:
        names.append("phases.json")
        tables = _TABLES | {name for anchor, its in _SECTION_TABLES.items() if f'id="{anchor}"' in page for name in its}
    names += ["report.html", *(f"tables/{table}.csv" for table in tables)]
    return [name for name in names if (folder / name).exists()]


def _holds_verdicts(path: Path) -> bool:
    stored = read_json(path) if path.is_file() and is_readable_json(path) else None
    if not stored or not isinstance(stored, dict):
        return False
    return all(isinstance(entry, dict) and entry.keys() == {"code", "runs", "judged"} for entry in stored.values())
