"""A sweep's jobs as forks of one process that has imported torch, which takes longer than a tiny run does."""

import io
import multiprocessing
import os
import runpy
import sys

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["folscope.cli.main", "folscope.api.commands", "folscope.experiments.runs.run", "torch._dynamo"]
)


class ForkedJob:
    """As much of `subprocess.Popen` as `launch.LocalExecutor` uses."""

    def __init__(self, job, environment):
        job.log.parent.mkdir(exist_ok=True)
        self.process = FORKS.Process(target=carry_out, args=(job, os.environ | environment))
        self.process.start()
        self.terminate, self.wait = self.process.terminate, self.process.join

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode


def carry_out(job, environment):
    """What `python -m MODULE …` does, with the job's standard streams."""
    os.environ.update(environment)
    with job.log.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    sys.stdin = io.TextIOWrapper(io.BytesIO(job.payload))
    sys.argv = job.arguments[1:]
    runpy.run_module(sys.argv[0], run_name="__main__")
