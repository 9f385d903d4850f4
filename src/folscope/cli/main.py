"""The `folscope` command, and its exit codes."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option, Typer

from folscope.cli import corpus, results, training
from folscope.errors import Diverged, InputError, Stopped

_COMMANDS: list[Callable[..., None]] = [training.run, training.plan, training.sweep, training.seen, training.export]
_COMMANDS += [corpus.rules, corpus.check, corpus.write, results.score, results.metrics, results.phases, results.report]


def _group(commands: list[Callable[..., None]]) -> Typer:
    group = Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True)
    for command in commands:
        group.command()(command)
    return group


app, corpus_app = _group(_COMMANDS), _group([corpus.build, corpus.show, corpus.audit, corpus.export])
app.add_typer(corpus_app, name="corpus", help="Build, show, audit or export a corpus.")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("folscope"))
        raise Exit


@app.callback()
def _folscope(_: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Pretrain GPT-2 on machine-verified first-order logic, and measure what is learned when.

    Start with: folscope run demo --out runs/demo
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    gc.set_threshold(50_000)  # the libraries' many objects make each collection slow
    atexit.register(gc.freeze)
    try:
        app(prog_name="folscope")
    except InputError as error:
        _leave(str(error), 2)
    except Diverged as error:
        _leave(str(error), 1)
    except Stopped as error:
        _leave(str(error), 128 + error.signal)
    except OSError as error:
        _leave(f"{error.filename}: {error.strerror}." if error.filename else str(error), 2)


def _leave(message: str, code: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(code)
