import os
import shutil
import signal
import socket
import subprocess
import sys

import kills
import pytest
import torch
from running import SMALL_LAPTOP, folscope, sets, started, wait_for

from folscope import open_run
from folscope.store.files import claim

NO_PROBES = sets(probes__cheap_points=0, probes__expensive_points=0)


def losses(folder):
    return open_run(folder).metrics().query("probe == 'train' and metric == 'loss'").value.tolist()


@pytest.fixture
def arguments(tmp_path, corpus_folder):
    return ["run", "smoke", "--no-report", "--corpus", corpus_folder, "--out", tmp_path / "run"]


def test_a_run_killed_at_random_moments_matches_an_unbroken_one(tmp_path):
    assert kills.trial(tmp_path, 2, started)[1] == []


def test_a_stopped_run_goes_on_to_the_records_of_an_unbroken_one(arguments, tmp_path, smoke):
    folscope(*arguments, *sets(train__stop_at=7))
    assert open_run(tmp_path / "run").steps[-1] == 7 and losses(tmp_path / "run") == losses(smoke)[:7]
    folscope(*arguments)
    assert kills.differences(tmp_path / "run", smoke) == []


def test_a_damaged_checkpoint_falls_back_and_each_step_is_recorded_once(tmp_path, smoke):
    run = shutil.copytree(smoke, tmp_path / "run")
    newest = max(run.glob("checkpoints/[0-9]*"))
    newest.write_bytes(newest.read_bytes()[:-8] + b"damaged!")
    assert "Resuming from step 20" in folscope("run", "smoke", "--no-report", "--out", run).err
    assert kills.differences(run, smoke) == []


def test_a_run_whose_checkpoints_were_deleted_is_not_wiped(tmp_path, smoke):
    run = shutil.copytree(smoke, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert "checkpoints are gone" in folscope("run", "smoke", "--out", run, code=2).err
    assert losses(run) == losses(smoke)


def test_weights_are_as_readable_as_the_rest_of_the_run(smoke):
    assert {path.stat().st_mode for path in smoke.glob("*/*.safetensors")} == {(smoke / "run.json").stat().st_mode}


VANDAL = """
import torch, folscope
def draws(subject):
    with torch.enable_grad():
        subject.model(torch.tensor([[1, 2, 3]])).sum().backward()
    subject.model.blocks[0].register_forward_hook(lambda *_: 1 / 0)
    for weight in subject.model.requires_grad_(False).parameters():
        weight.data.zero_()
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    yield folscope.Record('x', torch.rand(1))
"""


def test_no_probe_can_change_training_or_another_probe(arguments, tmp_path):
    (tmp_path / "own.py").write_text(VANDAL)
    folscope(*arguments, *sets(model__dropout=0.2, probes__expensive=f"{tmp_path}/own.py:draws"))
    folscope(*arguments[:-1], tmp_path / "bare", *sets(model__dropout=0.2), *NO_PROBES)
    assert losses(tmp_path / "run") == losses(tmp_path / "bare")
    assert torch.get_float32_matmul_precision() == "highest"
    run = open_run(tmp_path / "run")
    assert len(run.curve("draws/x").values) == 2 and run.curve("validation/loss").last < 6


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits(arguments, tmp_path, number):
    process = started(
        *arguments, *NO_PROBES, *sets(train__steps=10**6, train__checkpoint_every=10**6, train__snapshots=30)
    )
    wait_for((tmp_path / "run/snapshots/00000003.safetensors").exists, process)
    process.send_signal(number)
    assert process.wait() == 128 + number
    assert kills.saved_step(tmp_path / "run") == len(losses(tmp_path / "run")) >= 3


def test_a_changed_config_or_corpus_is_refused_by_name(tmp_path, smoke):
    run = shutil.copytree(smoke, tmp_path / "run")
    assert (
        "train.rate was 0.003, is now 0.01"
        in folscope("run", "smoke", "--out", run, *sets(train__rate=0.01), code=2).err
    )
    assert "corpus.names was 32" in folscope("run", "smoke", "--out", run, *sets(corpus__names=20), code=2).err
    with (run / "corpus/manifest.json").open("a") as manifest:
        manifest.write("\n")
    assert "not the corpus that this run began with" in folscope("run", "smoke", "--out", run, code=2).err


def test_a_probe_can_join_a_run_but_its_precision_cannot_change(tmp_path, smoke):
    run = shutil.copytree(smoke, tmp_path / "run")
    command = ["run", "smoke", "--out", run, "--no-report"]
    assert "probes.precision was 'fp32'" in folscope(*command, *sets(probes__precision="native"), code=2).err
    folscope(*command, *sets(probes__cheap="roles", probes__cheap_points=2))
    before, after = (open_run(folder).metrics() for folder in (smoke, run))
    assert sorted(set(after.query("probe == 'roles'").step)) == open_run(smoke).steps
    assert after.query("probe != 'roles'").reset_index(drop=True).equals(before)


def test_a_second_process_on_the_folder_is_refused(arguments, tmp_path):
    with claim(tmp_path / "run", "run.json"):
        assert "another folscope process" in folscope(*arguments, code=2).err


def test_a_failed_save_keeps_the_earlier_checkpoint_and_names_the_cause(arguments, tmp_path, smoke):
    folscope(*arguments, *NO_PROBES, *sets(train__stop_at=10))
    assert started(*arguments, *NO_PROBES, log=tmp_path / "log", largest_file=400_000).wait() == 2
    said = (tmp_path / "log").read_text()
    assert "File too large" in said and "Traceback" not in said
    assert "from step 10" in folscope(*arguments, *NO_PROBES).err
    assert losses(tmp_path / "run") == losses(smoke)


def test_a_loss_that_is_not_finite_stops_the_run_at_its_last_good_state(arguments, tmp_path):
    message = folscope(*arguments, *NO_PROBES, *sets(train__rate=1e6), code=1).err
    good = len(losses(tmp_path / "run"))
    assert f"not finite at step {good + 1}" in message and kills.saved_step(tmp_path / "run") == good


def torchrun(*options):
    return [sys.executable, "-m", "torch.distributed.run", *map(str, options), "-m", "folscope"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def in_two_processes(*arguments, **options):
    """Their exit codes. They get the variables that torchrun sets, which `test_two_nodes_finish_a_run` really uses."""
    shared = LOOPBACK | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    processes = [
        started(*arguments, environment=shared | {"RANK": rank, "LOCAL_RANK": rank}, **options) for rank in ("0", "1")
    ]
    try:
        return [process.wait(300) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_match_one_and_one_can_take_over(arguments, tmp_path):
    """Five rows divide neither among the processes nor into micro-batches, and nor do the test sets."""
    odd = sets(train__batch=5, train__micro_batch=2, eval__examples=16, probes__expensive_points=0)
    assert in_two_processes(*arguments, *odd, *sets(train__stop_at=20)) == [0, 0]
    folscope(*arguments, *odd)
    folscope(*arguments[:-1], tmp_path / "one", *odd)
    found, expected = (
        open_run(tmp_path / name).metrics().query("metric == 'loss' and symbol.isna()") for name in ("run", "one")
    )
    print("largest difference between one process and two:", abs(found.value - expected.value).max())
    assert found.value.to_numpy() == pytest.approx(expected.value.to_numpy(), abs=1e-5)
    norms = [
        open_run(tmp_path / name).metrics().query("metric == 'gradient_norm'").value.to_numpy()
        for name in ("run", "one")
    ]
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)


def test_two_processes_measure_the_same_noise_as_two_micro_batches(arguments, tmp_path):
    pair = [*NO_PROBES, *sets(train__batch=2, train__gradient_noise="true", train__stop_at=3)]
    assert in_two_processes(*arguments, *pair) == [0, 0]
    folscope(*arguments[:-1], tmp_path / "one", *pair)
    found, expected = (open_run(tmp_path / name).curve("train/gradient_noise").values for name in ("run", "one"))
    assert len(found) == 3 and found.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-3)


def test_two_nodes_finish_a_run(arguments, tmp_path, smoke):
    shared = ["--nnodes", 2, "--nproc-per-node", 1, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    nodes = [
        subprocess.Popen([*torchrun(*shared, "--node-rank", rank), *arguments, *NO_PROBES], env=os.environ | LOOPBACK)
        for rank in (0, 1)
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert losses(tmp_path / "run") == pytest.approx(losses(smoke), abs=1e-5)


def test_two_processes_match_one_with_muon_and_whole_examples(small_laptop, tmp_path):
    """The processes' rows hold different numbers of targets, as each has its own padding."""
    arguments = ["run", "laptop", *SMALL_LAPTOP, *NO_PROBES, "--no-report", "--corpus", small_laptop / "corpus"]
    assert in_two_processes(*arguments, "--out", tmp_path) == [0, 0]
    assert losses(tmp_path) == pytest.approx(losses(small_laptop), abs=1e-4)


def test_an_error_in_one_process_ends_the_job_without_closing_the_group(arguments, tmp_path):
    """Closing it is what would hang under NCCL, so here it is made to."""
    (tmp_path / "own.py").write_text(
        "import time, torch.distributed\n"
        "torch.distributed.destroy_process_group = lambda: time.sleep(3600)\n"
        "def fails(subject):\n"
        "    return [] if subject.step < 3 else 1 / 0\n"
    )
    probe = sets(probes__cheap=f"{tmp_path}/own.py:fails", probes__expensive_points=0)
    assert all(in_two_processes(*arguments, *probe, log=tmp_path / "log"))
    assert 'The probe "fails" failed at step 3' in (tmp_path / "log").read_text()


def test_a_signal_abandons_a_probe_and_resuming_measures_it(arguments, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time, folscope\n"
        "def slow(subject):\n"
        f"    begun = pathlib.Path({str(tmp_path / 'begun')!r})\n"
        "    if subject.step == 4 and not begun.exists():\n"
        "        begun.touch()\n"
        "        time.sleep(10**6)\n"
        "    yield folscope.Record('step', subject.step)\n"
    )
    command = [*arguments, *sets(train__steps=4, probes__cheap=f"{tmp_path}/slow.py:slow", probes__expensive_points=0)]
    process = started(*command)
    wait_for((tmp_path / "begun").exists, process)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=120) == 128 + signal.SIGINT
    assert kills.saved_step(tmp_path / "run") == 4
    folscope(*command)
    assert open_run(tmp_path / "run").curve("slow/step").last == 4
