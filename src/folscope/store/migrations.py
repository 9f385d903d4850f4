"""What keeps the folders of earlier releases working. They are migrated as they are read, and not rewritten."""

import hashlib
import html
import re
from collections.abc import Sequence
from pathlib import Path

from folscope.store.config_files import Table, merged
from folscope.store.contents import spaced_over
from folscope.store.evalset import EvalSet
from folscope.store.files import is_readable_json, read_json
from folscope.store.old_configs import UNSAID, upgraded, with_own_keys
from folscope.store.sections import dotted

# A corpus is known by the bytes of its manifest. So a key that is newer than the first release is left out of that
# while it has the value that the first release behaved as. A new key of `corpus` or `eval` gets a place here.
_LATE_CORPUS_KEYS = {key: UNSAID[key] for key in ("task", "corpus", "eval")}
_PAGE_HEAD = re.compile(r'<link rel="icon" href="data:,">\n<title>(.*) · folscope</title>')
_TABLES = {"claims", "transitions", "sensitivity", "controls", "order", "scores", "completions"}
_SECTION_TABLES = {"the-law": ("exponents", "predictions"), "the-goal": ("goal", "goal-by-run")}
_WHY_TABLES = {"kinds", "rules", "parts", "groups", "trials"}


def corpus_identity_as_stored(identity: Table, late: Table = _LATE_CORPUS_KEYS) -> Table:
    return {
        key: corpus_identity_as_stored(value, late[key]) if isinstance(late.get(key), dict) else value
        for key, value in identity.items()
        if key not in late or value != late[key]
    }


def corpus_identity_in_full(stored: Table) -> Table:
    return stored if "task" in stored else merged(_LATE_CORPUS_KEYS, stored, keep_none=True)


def statements_fingerprint(statements: EvalSet) -> str:
    """Of the examples as the first release printed them, whatever their class is now named or has gained."""
    fields = ("text", "rule", "spans", "prompt", "edit", "variables", "depth", "operators", "steps")
    examples = (", ".join(f"{name}={getattr(example, name)!r}" for name in fields) for example in statements.examples)
    printed = ", ".join(f"Example({example})" for example in examples)
    return hashlib.sha256(f"[{printed}]".encode()).hexdigest()


def run_in_format_3(stored: Table) -> Table:
    """The content of a run.json of any format."""
    info = _run_from_format_1(stored) if stored["format"] == 1 else stored
    return _run_from_format_2(info) if info["format"] == 2 and info["kind"] != "begun" else info


def _run_from_format_1(stored: Table) -> Table:
    """Format 1 named no kind and described no sets: it had only the standard ones."""
    if "identity" not in stored:
        return {"format": 2, "kind": "begun"}
    info = stored | {"format": 2, "first_format": 1, "origin": stored.get("priming_steps", 0)}
    if "model" in stored:
        return info | {"kind": "scored"}
    of_the_study = stored["config"]["corpus"]["notation"] == "study"  # as all of its presets have it
    claim_sets = ["study"] if of_the_study else []
    contents = _contents(stored["identity"], info["origin"], stored.get("step"))
    return info | {"kind": "trained", "claim_sets": claim_sets, "contents": contents}


def _contents(identity: Table, origin: int, reached: int | None) -> dict[str, list[int]]:
    """Format 1 did not list its files, but those of the built-in probes follow from its schedule."""
    probes = identity["probes"]
    points = {f"records/{name}": probes[f"{key}_points"] for key in ("dear", "cheap") for name in probes[key]}
    points = {folder: count for folder, count in points.items() if ":" not in folder}
    points["snapshots"] = identity["train"]["snapshots"]
    steps = {folder: spaced_over(identity["train"]["steps"], origin, count) for folder, count in points.items()}
    return {folder: sorted(step for step in due if reached and step <= reached) for folder, due in steps.items()}


def _run_from_format_2(stored: Table) -> Table:
    """Format 2 left out each later key that was at its default, and had a short form for priming."""
    info = {"first_format": 2} | stored | {"format": 3}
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
    """Earlier ones also held which probes run, and when."""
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
    return dict(unset | with_own_keys(source))


def _branch_identity(branch: Table) -> Table:
    changed: Table = {}
    for key, value in branch["set"].items():
        if key.startswith("sources."):
            changed[key] = _source_identity(value)
        elif not key.startswith(("probes.", "window.")):
            changed[key] = dotted(UNSAID).get(key) if value is None else value
    return branch | {"set": changed} | ({"of": _branch_identity(branch["of"])} if "of" in branch else {})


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
