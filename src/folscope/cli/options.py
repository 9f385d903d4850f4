"""The arguments that several commands share, and how results are printed."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A preset's name or a TOML file.")]
CodeAgain = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Give your task or model again.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a config key. Repeatable.")]
Out = Annotated[Path, Option(metavar="DIR", help="Output folder.")]
Folder = Annotated[Path, Argument(metavar="DIR")]
Report = Annotated[bool, Option(help="Write report.html at the end.")]
Jobs = Annotated[int | None, Option(min=1, help="Parallel jobs; by default one per GPU or core, or all on Slurm.")]
OnSlurm = Annotated[bool, Option("--slurm", help="Submit the jobs to Slurm, and wait.")]
Minutes = Annotated[float | None, Option(metavar="N", help="Save and exit within N minutes. Run again to resume.")]
Watch = Annotated[bool, Option("--watch", help="Serve a live page during training.")]
Port = Annotated[int, Option(min=0, max=65_535, help="The live page's port; 0 picks a free one.")]
MovedCorpus = Annotated[Path | None, Option(metavar="DIR", help="The run's corpus, if it has moved.")]
Snapshot = Annotated[int | None, Option(help="The snapshot; by default the last.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))
