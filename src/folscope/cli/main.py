"""The `folscope` command, and its exit codes."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option, Typer

from folscope.cli import logic_commands as logic
from folscope.cli import result_commands as results
from folscope.cli import training_commands as training
from folscope.errors import exit_codes

_COMMANDS: list[Callable[..., None]] = [  # in the order of --help: the engine's, then logic's, then the study's
    training.run,
    training.resume,
    results.watch,
    training.plan,
    training.sweep,
    training.branch,
    training.why,
    results.report,
    results.plot,
    results.phases,
    results.metrics,
    results.score,
    training.ask,
    training.seen,
    training.export,
    logic.prove,
    logic.check,
    logic.rules,
    logic.write,
]


def _group(commands: list[Callable[..., None]]) -> Typer:
    group = Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True)
    for command in commands:
        group.command()(command)
    return group


app, corpus_app = _group(_COMMANDS), _group([logic.build, logic.show, logic.audit, logic.export])
app.add_typer(corpus_app, name="corpus", help="Build, show, audit or export a corpus.")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("folscope"))
        raise Exit


@app.callback()
def _folscope(_: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Train small transformers on logic or on your own task, and measure what they learn, when and why.

    Start with: folscope run prover --out runs/prover --watch
    """


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    gc.set_threshold(50_000)  # the libraries' many objects make each collection slow
    atexit.register(gc.freeze)
    with exit_codes():
        app(prog_name="folscope")
