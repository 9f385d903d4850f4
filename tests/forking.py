"""Commands as forks of one process that has imported torch, which takes longer than a tiny run does."""

import io
import multiprocessing
import os
import resource
import runpy
import signal
import subprocess
import sys
from pathlib import Path

from sparing import SparingCanvas

import folscope
from folscope.report import drawing


def modules_of_folscope():
    """All but those that a fork may have to run as `__main__`."""
    source = Path(folscope.__file__).parent
    paths = sorted(path for path in source.rglob("*.py") if path.stem not in ("__init__", "__main__", "worker"))
    return [".".join(path.relative_to(source.parent).with_suffix("").parts) for path in paths]


FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["pytest", "torch._dynamo", *modules_of_folscope()])


class Forked:
    """`python -m MODULE …`, with as much of `subprocess.Popen` as the tests and `launch.LocalExecutor` use.

    Both of its output streams go to the file `log`. It can write no file of more than `largest_file` bytes.
    """

    def __init__(self, arguments, environment=None, log=os.devnull, payload=b"", largest_file=None):
        self.arguments = list(map(str, arguments))
        given = (self.arguments, os.environ | (environment or {}), log, payload, largest_file)
        self.process = FORKS.Process(target=carry_out, args=given)
        self.process.start()
        self.terminate, self.kill = self.process.terminate, self.process.kill

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self.process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.arguments, timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.process.pid, number)


def forked_job(job, environment):
    """Stands in for `launch.Job.start`."""
    job.log.parent.mkdir(exist_ok=True)
    return Forked(job.arguments, environment, job.log, job.payload)


def carry_out(arguments, environment, log, payload, largest_file):
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    with open(log, "ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    drawing.Canvas = SparingCanvas
    sys.stdin = io.TextIOWrapper(io.BytesIO(payload))
    sys.argv = arguments[1:]
    runpy.run_module(sys.argv[0], run_name="__main__")
