import gc
import os
from itertools import chain, repeat
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before torch loads: the tests run side by side

import pytest
from filelock import FileLock
from forking import forked_job
from hypothesis import settings
from running import SMALL_LAPTOP, folscope
from sparing import SparingCanvas

from folscope.report import drawing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the libraries' objects


@pytest.fixture(scope="session", autouse=True)
def real_start():
    """Jobs are forked, unless a test asks for `one_real_job`."""
    from folscope.experiments.sweeps.launch import Job  # it imports torch

    start = Job.start
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Job, "start", forked_job)
        yield start


@pytest.fixture
def one_real_job(real_start, monkeypatch):
    """The first job gets a new interpreter, as all of a user's do."""
    starts = chain([real_start], repeat(forked_job))
    monkeypatch.setattr("folscope.experiments.sweeps.launch.Job.start", lambda *given: next(starts)(*given))


@pytest.fixture(scope="session", autouse=True)
def few_figures_rendered():
    """A command in a new interpreter renders them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "Canvas", SparingCanvas)
        yield


@pytest.fixture(scope="session")
def data():
    if "FOLSCOPE_TEST_DATA" not in os.environ:
        pytest.skip("FOLSCOPE_TEST_DATA is not set")
    return Path(os.environ["FOLSCOPE_TEST_DATA"])


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """The output folder of a command, shared by all tests and workers. Tests must not change it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def make(name, *arguments):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                folscope(*arguments, "--out", root / name)
                (root / f"{name}.done").touch()
        return root / name

    return make


@pytest.fixture(scope="session")
def smoke(made_once):
    return made_once("smoke", "run", "smoke")


@pytest.fixture(scope="session")
def small_laptop(made_once):
    """Every ingredient and probe of `laptop`, at a size that learns next to nothing."""
    return made_once("laptop", "run", "laptop", *SMALL_LAPTOP)


@pytest.fixture(scope="session")
def corpus_folder(smoke):
    return smoke / "corpus"


@pytest.fixture(scope="session")
def gpt2_folder():
    from folscope.model import hf

    return hf.fetch("openai-community/gpt2", None)
