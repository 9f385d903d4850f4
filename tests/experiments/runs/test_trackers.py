from collections import defaultdict
from pathlib import Path

import pytest
import tiny_task

from folscope.analysis.history import History
from folscope.experiments.runs.trackers import RecordFeed, TimeLeft, TrainingBar
from folscope.store.contents import spaced_over
from folscope.store.records import Record
from folscope.store.run_folder import RunFolder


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
    path, received = Path(__file__).parents[3] / "results/paper-start/main-seed0", Collected()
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


def test_the_time_left_is_right_while_probes_are_still_dense():
    cheap, expensive, last = spaced_over(2000, 0, 60, 1), spaced_over(2000, 0, 12, 1), 2000
    seconds = {step: 0.1 + 0.8 * (step in cheap) + 3 * (step in expensive) for step in range(1, last + 1)}
    time_left, estimates = TimeLeft([cheap, cheap, expensive], last), {}
    for step in range(1, 100):
        time_left.observe(step, seconds[step])
        estimates[step] = time_left.after(step)
    given = {step: estimate for step, estimate in estimates.items() if estimate is not None}
    assert 1 < min(given) <= 30
    assert given == pytest.approx({step: sum(list(seconds.values())[step:]) for step in given})


def test_the_progress_line_has_the_latest_accuracy(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("folscope.progress._SECONDS_BETWEEN_LINES", -1)
    folder = RunFolder(tmp_path, History.read(Path(__file__).parents[3] / "results/replicate/main-seed0").info)
    for step, accuracy in [(2, 0.25), (10, 0.5)]:
        others = [Record("accuracy", 1, "seen"), Record("accuracy", 1, "test", symbol="length 2")]
        folder.record("accuracy", step, [*others, Record("accuracy", accuracy, "test")])
    bar = TrainingBar(folder, [], (0, 100), shown=True, clock=iter(range(0, 1000, 6)).__next__)
    for step in range(1, 11):
        bar.step_done(step, {"loss": 2, "tokens_per_second": 1000})
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line == "Training 10/100, loss 2.000, last measured accuracy 50.0%, 1,000 tokens/s, 9.0 min left"
