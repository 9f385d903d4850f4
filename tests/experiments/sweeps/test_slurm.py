# ruff: noqa: F811
import os
import signal
import subprocess

import pytest
from running import folscope, sets, wait_for
from slurm_stand_in import slurm  # noqa: F401

from folscope.errors import InputError
from folscope.experiments.sweeps import cluster, launch
from folscope.experiments.sweeps.sweep_config import Slurm


def job(folder, name="a", code="pass"):
    return launch.Job(name, ["-c", code], folder / name, folder / f"{name}.log")


def carry_out(folder, *jobs, devices=("cpu",), **settings):
    executor = cluster.SlurmExecutor(Slurm(**settings), folder / "slurm", set(devices))
    return launch.carry_out(jobs, executor, launch.Progress("runs", len(jobs)))


def test_success_and_failure_are_known_without_sacct(slurm, tmp_path):
    (failure,) = carry_out(tmp_path, job(tmp_path), job(tmp_path, "b", "exit(3)"))
    assert failure.startswith("b failed")


def test_no_more_jobs_are_submitted_than_may_run_at_once(slurm, tmp_path):
    executor = cluster.SlurmExecutor(Slurm(), tmp_path / "slurm", {"cpu"}, at_once=2)
    queued, poll = [], executor.poll
    executor.poll = lambda: queued.append(len(executor.running)) or poll()
    assert launch.carry_out([job(tmp_path, name) for name in "abc"], executor, launch.Progress("runs", 3)) == []
    assert (max(queued), len(executor.submitted)) == (2, 3)


def test_a_job_is_waited_for_while_it_is_suspended_or_requeued_and_fails_if_cancelled(slurm, tmp_path):
    (slurm / "hold").touch()
    (slurm / "queue").write_text("1 SUSPENDED\n1 REQUEUED\n1 PENDING\n1 CANCELLED\nunread\n")
    assert len(carry_out(tmp_path, job(tmp_path))) == 1
    assert (slurm / "queue").read_text() == "unread\n"


def test_a_job_that_is_still_queued_is_not_submitted_again(slurm, tmp_path):
    jobs = job(tmp_path), job(tmp_path, "b")
    carry_out(tmp_path, *jobs)
    (slurm / "queue").write_text("2 PENDING\n")
    assert carry_out(tmp_path, *jobs) == []
    assert "--job-name=folscope-a" in (slurm / "3.flags").read_text() and not (slurm / "4.flags").exists()


def test_the_variables_of_an_outer_job_are_not_passed_on(slurm, tmp_path, monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_JOB_GPUS", "SLURM_CONF", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "7")
    carry_out(tmp_path, job(tmp_path))
    lines = (slurm / "1.environment").read_text().splitlines()
    assert [line for line in lines if line.startswith(("SLURM", "CUDA_VISIBLE"))] == ["SLURM_CONF=7"]


@pytest.mark.parametrize(
    ("device", "partition", "gets_gpu"),
    [("auto", "big", True), ("auto", None, False), ("cuda", None, True), ("cpu", "big", False)],
)
def test_a_job_gets_a_gpu_where_it_can_use_one(slurm, tmp_path, device, partition, gets_gpu):
    carry_out(tmp_path, job(tmp_path), devices=[device], partition=partition)
    assert ("--gpus-per-node=1" in (slurm / "1.flags").read_text()) == gets_gpu


def test_a_run_on_cuda_with_no_gpu_is_refused_before_it_is_submitted(slurm, tmp_path):
    with pytest.raises(InputError, match=r"slurm\.gpus is 0"):
        carry_out(tmp_path, job(tmp_path), devices=["cuda"], gpus=0)
    assert not (slurm / "1.flags").exists()


def test_a_folders_name_stays_text(slurm, tmp_path):
    folder = tmp_path / "%j it's $(false)\nx"
    folder.mkdir()
    assert carry_out(folder, job(folder)) == []
    assert f"--output={tmp_path}/%%j it's" in (slurm / "1.flags").read_text()


def test_a_partition_with_a_newline_is_refused(tmp_path):
    settings = sets(slurm__partition='"a\\necho b"')
    assert "slurm.partition" in folscope("sweep", "smoke", "--out", tmp_path, "--slurm", *settings, code=2).err


def test_a_cancelled_job_has_time_to_save(slurm, tmp_path):
    (slurm / "hold").touch()
    saves = "import signal, time; signal.signal(15, lambda *_: exit(7)); open('up', 'w'); time.sleep(200)"
    carry_out(tmp_path, job(tmp_path, code=saves))
    node = subprocess.Popen(["sh", tmp_path / "slurm/a.sh"], cwd=tmp_path, start_new_session=True)
    wait_for((tmp_path / "up").exists, node)
    os.killpg(node.pid, signal.SIGTERM)
    assert node.wait(100) == 7
