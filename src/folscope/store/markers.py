"""How a command knows its own folder: by what its marker file holds, since a user's file can have any name."""

import json
from pathlib import Path

# A marker has a format number, and these keys.
_KEYS = {
    "run.json": {"identity", "notes"},
    "sweep.json": {"arms", "notes"},
    "why.json": {"question", "groups", "orders"},
    "recipe.json": {"config", "generator"},
    "manifest.json": {"config", "shards", "vocabulary", "files"},
}
_BEGUN = b'{\n "format": %d,\n "kind": "begun"\n}\n'
# These say nothing but that work has begun, so they count only byte for byte.
_BARE = {
    "run.json": [b'{\n "format": 1\n}\n', *(_BEGUN % number for number in (2, 3))],
    "writer.json": [b'{\n "format": 1\n}\n'],
}
# What tells a folder whose marker is lost or damaged. A sweep names each of its corpora by a digest.
_WITNESSES = {
    "sweep.json": f"corpora/{'[0-9a-f]' * 12}/recipe.json",
    "manifest.json": "recipe.json",
}


def is_marked(folder: Path, marker: str) -> bool:
    """Whether the folder was begun by the command that writes this marker file."""
    witnesses = folder.glob(_WITNESSES[marker]) if marker in _WITNESSES else ()
    return is_marker(folder / marker) or any(map(is_marker, witnesses))


def is_marker(path: Path) -> bool:
    if not path.is_file():
        return False
    data = path.read_bytes()
    if data in _BARE.get(path.name, ()):
        return True
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError):
        return False
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        return False
    return path.name in _KEYS and _KEYS[path.name] <= stored.keys()
