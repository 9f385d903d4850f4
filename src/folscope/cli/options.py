"""The arguments that several commands share, and how results are printed."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A preset's name or a TOML file.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a config key. Repeatable.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
Folder = Annotated[Path, Argument(metavar="DIR")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))
