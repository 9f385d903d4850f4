"""The command line, as tests call it."""

import contextlib
import io
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

from forking import Forked

from folscope.cli.main import main

COMMAND = [sys.executable, "-m", "folscope"]


def folscope(*arguments, code=0):
    """In this process, which spares importing torch again. With `code=None`, any exit code will do."""
    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", ["folscope", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as leaving:
            found = leaving.code or 0
    assert code in (found, None), err.getvalue()
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), code=found)


def sets(**settings):
    """train__steps=3 as --set train.steps=3."""
    return [part for key, value in settings.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]


def after_prose(path, steps):
    """The settings for a first stage of prose."""
    stages = f"[{{steps = {steps}, mix = {{prose = 1}}}}, {{mix = {{corpus = 1}}}}]"
    return sets(sources__prose__kind="prose", sources__prose__path=path, train__stages=stages)


# The smallest test sets, for a run of `smoke` that is measured at many steps.
FEW_TESTS = sets(eval__examples=8, eval__per_rule=1, eval__dyck_types=1, eval__without="new-names,new-schemas,harder")
SMALL_LAPTOP = [
    *sets(corpus__tokens=100_000, corpus__schemas=60, corpus__zipf=1),
    *sets(eval__examples=16, eval__dyck_strings=4, eval__conclusions=2, eval__contrasts=2, eval__nesting=2),
    *sets(model__layers=2, model__heads=2, model__width=32, train__steps=20, train__batch=3, train__warmup=5),
    *sets(train__snapshots=2, probes__cheap_points=3, probes__expensive_points=1, probes__first_step=5),
]


def started(*arguments, **options):
    """In a process of its own, which can be killed or sent a signal."""
    return Forked(["-m", "folscope", *arguments], **options)


def wait_for(condition, process):
    while not condition():
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.005)
        assert process.returncode is None or condition(), "the process ended too soon"
