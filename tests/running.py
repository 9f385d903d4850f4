"""The command line, as tests call it."""

import contextlib
import io
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

from folscope.cli.main import main

COMMAND = [sys.executable, "-m", "folscope"]


def folscope(*arguments, code=0):
    """In this process, which spares importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", ["folscope", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as leaving:
            found = leaving.code or 0
    assert found == code, err.getvalue()
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


def sets(**settings):
    """train__steps=3 as --set train.steps=3."""
    return [part for key, value in settings.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]


def started(*arguments, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )


def wait_for(condition, process):
    while not condition():
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.005)
        assert process.returncode is None or condition(), "the process ended too soon"
