from collections import defaultdict
from pathlib import Path

import pytest
import tiny_task

from folscope.analysis.history import History
from folscope.experiments.runs.trackers import RecordFeed, TrainingBar
from folscope.store.records import Record
from folscope.store.run_folder import RunFolder
from folscope.store.run_info import Timing
from folscope.store.sweep_folder import unpacked


class Collected(defaultdict):
    """A callback that keeps each curve's steps and values, repeats and all."""

    def __init__(self):
        super().__init__(list)

    def __call__(self, step, values):
        for name, value in values.items():
            self[name].append((step, value))


def assert_same_curves(received, history, names):
    for name in names:
        expected = history.get(name).values.dropna() if history.get(name) else None
        if expected is not None:
            assert [step for step, _ in received[name]] == list(expected.index), name
            assert [value for _, value in received[name]] == pytest.approx(list(expected), rel=1e-6), name


def test_tensorboard_and_a_callback_get_every_curve_once_after_resuming(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    tiny_task.run(tmp_path, {"train.tensorboard": True, "train.stop_at": 5})
    received, stored_by_then = Collected(), {}

    def callback(step, values):
        stored_by_then[step] = RunFolder(tmp_path).training_records().num_rows
        received(step, values)

    tiny_task.run(tmp_path, {"train.tensorboard": True}, callback=callback)
    history, events = History.read(tmp_path), EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    board = {tag: [(one.step, one.value) for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    names = {name for name in history.catalogue if history.get(name)}
    assert set(received) == set(board) == names
    assert {"train/loss", "test/accuracy/length 3", "circuits/prefix_matching/head 0.1"} <= names
    assert_same_curves(received, history, names)
    assert_same_curves(board, history, names)
    assert stored_by_then[1] < stored_by_then[12]  # it was called during training


def test_curves_that_combine_several_records_are_those_of_the_report(tmp_path):
    path, received = unpacked(Path(__file__).parents[3] / "results/paper-start.zip") / "main-seed0", Collected()
    history = History.read(path).until(1)
    folder = RunFolder(tmp_path, history.info)
    for (probe, step), rows in history.frame.groupby(["probe", "step"], observed=True):
        rows = rows[list(Record._fields)].astype(object)
        folder.record(probe, step, map(Record._make, rows.where(rows.notna(), None).itertuples(index=False)))
    RecordFeed(folder, [received]).poll()
    names = [name for name, entry in history.catalogue.items() if entry.analysed and history.get(name)]
    assert any("dyck-2+" in name for name in names)
    assert_same_curves(received, history, names)


def test_a_callback_that_fails_is_named_once_and_costs_no_training(tmp_path, capsys):
    run = tiny_task.run(tmp_path, callback=lambda step, values: 1 / 0)
    assert run.curve("train/loss").values.index[-1] == 12
    warnings = [line for line in capsys.readouterr().err.splitlines() if "ZeroDivisionError" in line]
    assert len(warnings) == 1 and "test_trackers.py:" in warnings[0]


def test_the_time_left_counts_the_probes_that_are_still_due(tmp_path):
    info = tiny_task.run(tmp_path)._folder.trained  # 12 steps of 32 tokens
    info.seconds = {"cheap": Timing(first=50, later=4, count=3), "dear": Timing(first=7, count=1)}
    schedules = {"cheap": {0, 1, 2, 5, 12, 20}, "dear": {0, 12}, "untimed": {8}}
    bar = TrainingBar(RunFolder(tmp_path, info), schedules, 0, shown=False)
    assert bar.seconds_left(2, tokens_per_second=64) == 10 * 0.5 + 2 * 2 + 7


def test_the_progress_line_has_the_latest_accuracy(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("folscope.progress._SECONDS_BETWEEN_LINES", -1)
    folder = RunFolder(
        tmp_path, History.read(unpacked(Path(__file__).parents[3] / "results/replicate.zip") / "main-seed0").info
    )
    for step, accuracy in [(2, 0.25), (10, 0.5)]:
        others = [Record("accuracy", 1, "seen"), Record("accuracy", 1, "test", symbol="length 2")]
        folder.record("accuracy", step, [*others, Record("accuracy", accuracy, "test")])
    folder.trained.config.train.steps, folder.trained.config.train.stop_at = 100, None
    folder.info.tokens_per_step = 6000
    TrainingBar(folder, {}, 0, shown=True).step_done(10, {"loss": 2, "tokens_per_second": 1000})
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line == "Training 10/100, loss 2.000, last measured accuracy 50.0%, 1,000 tokens/s, 9.0 min left"
