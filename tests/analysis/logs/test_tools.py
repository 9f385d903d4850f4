"""Logs as their own libraries write them, and what `plot` and `report` make of them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from running import folscope
from scipy.special import expit
from torch.utils.tensorboard import SummaryWriter

from folscope import transitions
from folscope.analysis.logs.opening import arms_in, runs_in
from folscope.model import hf

STEPS = np.unique(np.geomspace(1, 5000, 60).astype(int))
LOSS = (4 - expit(np.log(STEPS / 200) / 0.15) + np.random.default_rng(0).normal(0, 0.01, len(STEPS))).astype("f4")
(FALL,) = transitions(STEPS, LOSS)


def steps_found(*arguments):
    found = json.loads(folscope("phases", *arguments, "--json").out)
    return {name: [one["step"] for one in curve] for name, curve in found.items()}


def write_events(folder, new_style=False):
    with SummaryWriter(folder) as writer:
        for step, loss in zip(STEPS, LOSS, strict=True):
            writer.add_scalar("train/loss", loss, step, new_style=new_style)
        writer.add_text("config", "hello")
        writer.add_histogram("weights", LOSS)


@pytest.mark.parametrize("new_style", [False, True])
def test_tensorboard_events_as_a_file_or_a_folder(tmp_path, new_style):
    write_events(tmp_path, new_style)
    assert (
        steps_found(tmp_path)
        == steps_found(*tmp_path.iterdir())
        == {"train/loss": [pytest.approx(FALL.step, rel=1e-4)]}
    )


def test_what_a_restart_disowns_is_dropped(tmp_path):
    write_events(tmp_path)
    with SummaryWriter(tmp_path, purge_step=100, filename_suffix="z") as writer:
        writer.add_scalar("train/loss", 4, 100)
    assert steps_found(tmp_path) == {"train/loss": []}


def test_a_folder_of_tensorboard_runs_is_several_seeds(tmp_path):
    for name in ("a", "b"):
        write_events(tmp_path / name)
    assert list(steps_found(tmp_path)) == [f"{tmp_path / name}: train/loss" for name in ("a", "b")]


def test_a_trainers_state_as_a_file_or_in_its_checkpoints(tmp_path):
    history = [
        {"step": int(step), "epoch": step / 5000, "loss": float(loss)} for step, loss in zip(STEPS, LOSS, strict=True)
    ]
    for last in (9, 60):
        (tmp_path / f"checkpoint-{last}").mkdir()
        hf.library().TrainerState(log_history=history[:last]).save_to_json(
            tmp_path / f"checkpoint-{last}/trainer_state.json"
        )
    expected = {"loss": [pytest.approx(FALL.step, rel=1e-4)]}
    assert steps_found(tmp_path) == steps_found(tmp_path / "checkpoint-60/trainer_state.json") == expected


def test_lightnings_csv(tmp_path):
    from lightning_fabric.loggers import CSVLogger

    logger = CSVLogger(tmp_path)
    for step, loss in zip(STEPS, LOSS, strict=True):
        logger.log_metrics({"train_loss": float(loss), "epoch": step // 1000}, step)
        logger.log_metrics({"val_loss": float(loss) + 1, "epoch": step // 1000}, step)
    logger.finalize("success")
    found = steps_found(*tmp_path.rglob("metrics.csv"))
    assert found == {name: [pytest.approx(FALL.step, rel=1e-3)] for name in ("train_loss", "val_loss")}


@pytest.fixture
def log(tmp_path):
    pd.DataFrame({"step": STEPS, "$loss$ <b>": LOSS}).to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_a_plot_is_a_column_wide_and_marks_the_transitions_in_its_range(log, tmp_path):
    def texts(*options):
        folscope("plot", log, "--curve", "$loss$ <b>", "--out", tmp_path / "loss.svg", *options)
        drawn = (tmp_path / "loss.svg").read_text("utf-8")
        assert 'width="234pt"' in drawn
        return re.findall(r">([^<>]+)</text>", drawn)

    assert {f"{FALL.step:.0f}", "step", "$loss$ &lt;b&gt;"} <= set(texts())
    assert not any("mathdefault" in text for text in texts("--y", "log"))
    late = texts("--from", 1000, "--x", "linear")
    assert f"{FALL.step:.0f}" not in late and "3k" in late


def test_a_plot_of_a_run_is_a_pdf_and_a_mistyped_curve_is_refused(smoke, tmp_path):
    folscope("plot", smoke, "--curve", "validation/loss", "--curve", "held-out/loss", "--out", tmp_path / "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "Did you mean" in folscope("plot", smoke, "--curve", "valid/loss", "--out", tmp_path / "b.pdf", code=2).err


def test_a_log_has_a_report(log, tmp_path):
    folscope("report", log, "--out", tmp_path / "report")
    assert "$loss$ &lt;b&gt; falls by" in (tmp_path / "report/report.html").read_text("utf-8")


def test_add_scalars_subfolders_are_curves_of_their_run_and_an_empty_run_is_passed_over(tmp_path):
    SummaryWriter(tmp_path / "empty").close()
    with SummaryWriter(tmp_path / "full") as writer:
        for step, loss in zip(STEPS, LOSS, strict=True):
            writer.add_scalar("norm", loss, step)
            writer.add_scalars("all/loss", {"train": loss, "val": loss + 1}, step)
    expected = {name: [pytest.approx(FALL.step, rel=1e-3)] for name in ("norm", "all/loss/train", "all/loss/val")}
    assert steps_found(tmp_path / "full") == steps_found(tmp_path) == expected
    assert "empty: there are no scalars in it" in folscope("phases", tmp_path).err


@pytest.mark.parametrize("second_folder", ["version_0", "version_1"])
def test_a_run_that_was_resumed_with_no_purge_step_is_one_run_without_its_abandoned_tail(tmp_path, second_folder):
    for job, (folder, steps) in enumerate([("version_0", range(1, 100)), (second_folder, range(50, 70))]):
        with SummaryWriter(tmp_path / folder, filename_suffix=str(job)) as writer:
            for step in steps:
                writer.add_scalar("loss", 4 if job == 0 and step >= 50 else 1, step)
    (run,) = runs_in([tmp_path]).values()
    assert run.curve("loss").values.to_dict() == dict.fromkeys(range(1, 70), 1)


def test_kerass_events_are_one_run_whose_epochs_count_from_1_and_nan_is_divergence(tmp_path):
    for part in ("train", "validation"):
        with SummaryWriter(tmp_path / part) as writer:
            for epoch, loss in enumerate([3, 2, 1, np.nan]):
                writer.add_scalar("epoch_loss", loss, epoch, new_style=True)
    (arm,), (note,) = arms_in([tmp_path])
    assert {curve.name: curve.values.to_dict() for curve in arm.first.analysed} == {
        f"{part}/epoch_loss": {1: 3, 2: 2, 3: 1} for part in ("train", "validation")
    }
    assert "diverged. From epoch 4 on" in note


@pytest.mark.parametrize(("at_top", "in_checkpoint"), [(20, 40), (40, 20)])
def test_the_trainers_state_that_came_furthest_is_read(tmp_path, at_top, in_checkpoint):
    for folder, last in ((tmp_path, at_top), (tmp_path / f"checkpoint-{in_checkpoint}", in_checkpoint)):
        folder.mkdir(exist_ok=True)
        history = [{"step": step, "loss": 1 / step} for step in range(1, last + 1)]
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": last, "log_history": history}))
    (run,) = runs_in([tmp_path]).values()
    assert run.last_step == 40
