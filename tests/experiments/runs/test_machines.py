"""Faults of GPUs, as far as a CPU can show them."""

import json
import re

import numpy as np
import pytest
import torch
from filelock import FileLock
from running import folscope, sets

from folscope.errors import InputError
from folscope.experiments.runs.preparation import peak_memory
from folscope.experiments.runs.run_config import load
from folscope.experiments.sweeps import launch
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.model.architecture import ModelConfig
from folscope.model.models import initialised
from folscope.store import capacity, files
from folscope.store.shards import TokenStream, token_type, write_shard
from folscope.training import loop, machine
from folscope.training.hyperparameters import CORPUS, TrainConfig
from folscope.training.loop import first_state, train
from folscope.training.packing import Batches
from folscope.training.world import World, device_for


def test_a_slurm_job_that_was_given_gpus_does_not_train_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(InputError, match=r"job has GPUs.*built for CUDA 13\.0"):
        device_for("auto")
    assert device_for("cpu").type == "cpu"


def test_a_missing_compiler_is_one_line(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    message = folscope("run", "smoke", "--out", tmp_path, *sets(train__compile=True, train__device="cpu"), code=2).err
    assert "no-such-compiler was not found" in message and message.count("\n") == 1


def fails_to_compile(*_):
    raise RuntimeError("fatal error: Python.h: No such file or directory\nand a long trace")


def losses_of(settings, tmp_path):
    """Three steps of a tiny model, on counting tokens."""
    config = TrainConfig(steps=3, batch=2, optimizer="adamw", **settings)
    tmp_path.mkdir()
    write_shard(tmp_path, 0, np.arange(200).astype(token_type(200)), np.array([200]), np.array([0]))
    batches = Batches({CORPUS: TokenStream(tmp_path)}, config, 16)
    model = initialised(ModelConfig(layers=1, heads=1, width=16, context=16).with_vocabulary(200), 0)
    states = train(first_state(model, config), batches, config, World(torch.device("cpu")))
    return [state.measured["loss"] for state in states if state.step]


@pytest.mark.parametrize("lazily", [True, False])
def test_training_goes_on_after_one_line_if_the_default_compiler_fails(lazily, monkeypatch, tmp_path, capsys):
    plain = losses_of({}, tmp_path / "plain")
    capsys.readouterr()
    monkeypatch.setattr(machine, "uses_compiler", lambda *_: True)  # as on a GPU
    monkeypatch.setattr(torch, "compile", lambda *_, **__: fails_to_compile if lazily else fails_to_compile())
    assert losses_of({}, tmp_path / "fallen-back") == pytest.approx(plain)
    said = capsys.readouterr().err
    assert said.count("\n") == 1 and "Python.h" in said and "goes on without it" in said


def test_a_compiler_that_was_asked_for_is_not_dropped(monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: fails_to_compile)
    with pytest.raises(InputError, match=r"Python\.h.*train\.compile=false"):
        losses_of({"compile": True}, tmp_path / "run")


def test_a_compiler_that_works_is_used_for_every_call(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda module, **_: lambda inputs: module(inputs) + 1)
    compiled = machine.Compiled(torch.nn.Identity(), TrainConfig())
    assert [compiled(torch.zeros(())).item() for _ in range(2)] == [1, 1]


def test_a_gpu_without_a_c_compiler_is_not_refused_by_default(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    machine.require_compiler(TrainConfig(), torch.device("cuda"))
    with pytest.raises(InputError, match="no-such-compiler"):
        machine.require_compiler(TrainConfig(compile=True), torch.device("cuda"))


def test_the_micro_batch_follows_the_free_memory(monkeypatch):
    config, sizes = load("paper", ["train.precision=bf16"]), []
    for free in (80e9, 20e9):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 80e9))
        sizes.append(
            machine.micro_batch(config.model.with_vocabulary(50_257), config.train, World(torch.device("cuda")))
        )
    assert sizes[0] >= 2 * sizes[1] and all(480 % size == 0 for size in sizes)


def test_a_micro_batch_on_the_largest_card_has_fewer_logits_than_32_bits_can_index(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (180e9, 180e9))
    config = load("paper", ["train.precision=bf16"])
    rows = machine.micro_batch(config.model.with_vocabulary(50_257), config.train, World(torch.device("cuda")))
    assert rows == 40 and rows * 1024 * 50_304 < 2**31


def test_running_out_of_memory_names_a_smaller_micro_batch(monkeypatch, tmp_path, corpus_folder):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(loop._Loss, "forward", full)
    quick = sets(probes__cheap_points=0, probes__expensive_points=0)
    assert (
        "train.micro_batch=2"
        in folscope("run", "smoke", "--out", tmp_path, "--corpus", corpus_folder, *quick, code=2).err
    )


def test_paper_start_is_the_papers_run_in_all_but_its_batch():
    paper, runs = load("paper"), load_sweep("paper-start").runs
    main = runs[0].config
    assert (main.model, main.corpus) == (paper.model, paper.corpus)
    assert [main.train.rate_at(step) for step in range(1, 121)] == [paper.train.rate_at(step) for step in range(1, 121)]
    assert [run.config.train.batch for run in runs if run.wanted] == [2] * 5 + [8]
    assert [run.config.train.batch for run in load_sweep("paper-start", (), ["true-batch"]).runs if run.wanted] == [
        480
    ] * 5


def test_plan_takes_a_sweep():
    cost = json.loads(folscope("plan", "smoke", "--json", *sets(seeds=4)).out)
    assert cost["arms"]["main"]["runs"] == 4 and cost["seconds"] == pytest.approx(4 * cost["arms"]["main"]["seconds"])


@pytest.mark.parametrize(("gigabytes", "runs"), [(4, 1), (16, 2), (128, 8)])
def test_no_more_runs_of_the_studys_model_start_than_the_memory_holds(monkeypatch, gigabytes, runs):
    monkeypatch.setattr(launch.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(capacity, "physical_memory", lambda: gigabytes * 10**9)
    config = load_sweep("paper-start", ["train.precision=fp32"]).runs[0].config
    peak = peak_memory(config, vocabulary=50_257)
    assert (launch.slots(None, False, peak), launch.slots(3, False, peak)) == (runs, 3)


@pytest.mark.parametrize("lock", [".lock", ".report.lock"])
def test_whatever_waits_for_a_lock_names_its_file(monkeypatch, tmp_path, lock):
    held, said = FileLock(tmp_path / lock), []

    def hear(message):
        said.append(message)
        held.release()

    monkeypatch.setattr(launch, "say", hear)
    monkeypatch.setattr(files, "say", hear)
    held.acquire()
    if lock == ".lock":
        with pytest.raises(InputError, match=re.escape(f"delete {tmp_path / lock}")), files.claim(tmp_path, "run.json"):
            pass
        job = launch.python_job("a", int, tmp_path, tmp_path / "log")
        assert launch.carry_out([job], launch.LocalExecutor(1, on_gpu=False), launch.Progress("runs", 1)) == []
    else:
        with files.in_turn(tmp_path, "report"):
            pass
    assert f"delete {tmp_path / lock}" in said[0]
