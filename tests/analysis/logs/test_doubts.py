"""A log that has two readings gets the right one, or a message whose flag gives the right one."""

import json
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from folscope import InputError
from folscope.analysis.logs.opening import arms_in, runs_in
from folscope.analysis.logs.text_lines import pattern_advice

CASES = Path(__file__).with_name("cases")


def run_of(path, **options):
    (run,) = runs_in([path], **options).values()
    return run


def error_of(path):
    with pytest.raises(InputError) as refusal:
        runs_in([path])
    return str(refusal.value)


def step_of_transition(run, name):
    (transition,) = run.curve(name).transitions
    return transition.step


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def test_a_number_within_a_name_is_not_its_value():
    run = run_of(CASES / "scaled-rate.log")
    assert list(run.catalogue) == ["policy/lr(1e-3)", "reward/mean"]
    assert run.curve("policy/lr(1e-3)").values.iloc[[0, -1]].tolist() == [0.01, 0.2]


def test_a_loggers_labels_are_not_curves(tmp_path):
    assert list(run_of(CASES / "logger-prefix.log").catalogue) == ["fit/loss", "fit/ppl"]
    lines = [f"(pid={40 + n // 3}) [loss 0.{n}] right {n} step {n} (wrong {9 - n})" for n in range(1, 7)]
    assert list(run_of(write(tmp_path / "log", lines)).catalogue) == ["loss", "right", "wrong"]


def test_a_counter_with_fractions_is_not_preferred_to_one_without():
    log = CASES / "update-is-an-epoch.log"
    assert re.findall(r"--step-column (\w+)", error_of(log)) == ["num_updates", "update"]
    run = run_of(log, step_column="num_updates")
    assert list(run.curve("dev_loss").values.index[:4]) == [250, 500, 750, 1000]
    assert step_of_transition(run, "loss") == pytest.approx(1000, rel=0.06)
    assert step_of_transition(run_of(log, step_column="update"), "loss") == pytest.approx(4, rel=0.06)


def test_a_table_with_fractional_steps_is_refused_only_if_another_column_counts(tmp_path):
    rows = [f"{n / 4},{1 / n},{n * 100}" for n in range(1, 9)]
    assert "--step-column n_batches" in error_of(write(tmp_path / "a.csv", ["step,loss,n_batches", *rows]))
    alone = write(tmp_path / "b.csv", ["step,loss", *(row.rpartition(",")[0] for row in rows)])
    assert run_of(alone).curve("loss").values[0.5] == 0.5


def test_rows_in_another_unit_are_left_out_until_a_flag_places_them():
    log = CASES / "validation-by-epoch.json"
    (arm,), notes = arms_in([log])
    account = arm.first.info.notes[-1]
    assert list(arm.first.catalogue) == ["loss"] and not notes and "count in another unit" in account
    assert re.findall(r"--step-column (\w+)", account) == ["iter", "step"]
    assert step_of_transition(run_of(log, step_column="iter"), "val/top1") == pytest.approx(500, rel=0.06)
    (arm,), notes = arms_in([log], "step")
    assert list(arm.first.curve("val/top1").values.index) == list(range(1, 31)) and "another unit" in notes[0]


@pytest.mark.parametrize(
    ("logged_as", "is_read"),
    [(lambda step: step // 100, False), (lambda step: step * 512, False), (lambda step: step - 100, True)],
    ids=["epochs", "tokens", "an evaluation that lags"],
)
def test_another_unit_is_told_from_a_delay(tmp_path, logged_as, is_read):
    rows = []
    for step in range(10, 1001, 10):
        rows.append({"step": step, "loss": 1 / step})
        if step % 100 == 0:
            rows.append({"step": logged_as(step), "val": 2 / step})
    assert ("val" in run_of(write(tmp_path / "log.jsonl", map(json.dumps, rows))).catalogue) == is_read


def test_the_pattern_in_a_refusal_reads_the_log_once_its_counter_is_named():
    log = CASES / "bracketed-epochs.log"
    message = error_of(log)
    assert "_1 = 10, _2 = 10, _3 = 30, lr = 1.0e-03, loss = 0.6802" in message
    (pattern,) = shlex.split(message.partition("--pattern ")[2])
    run = run_of(log, pattern=pattern.replace("<_1>", "<epoch>"))
    assert step_of_transition(run, "loss") == pytest.approx(6.7, abs=0.5)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([" ", "] [", "/", " loss: ", " it's $(x) ", " é=", " INFO ", " \\ ", " *"]), min_size=1),
    st.data(),
)
def test_the_advised_pattern_gives_back_each_number_of_its_line(texts, data):
    numbers = [data.draw(st.sampled_from(["7", "-0.25", "1.0e-03"])) for _ in texts[:6]]
    line = "12:30:01 " + "".join(text + number for text, number in zip(texts, numbers, strict=False))
    (pattern,) = shlex.split(pattern_advice(line).partition("--pattern ")[2])
    assert list(re.search(pattern, line).groups()) == numbers


def test_a_run_of_mlflow_is_read_by_its_layout():
    (fall,) = run_of(CASES / "tracker-run").curve("val_loss").transitions
    assert (fall.step, fall.change) == pytest.approx((15, -1.5), rel=0.06)


def test_mlflows_store_gives_each_active_run_with_its_nested_names(tmp_path):
    for run, stage in [("1/a", "active"), ("1/b", "deleted"), (".trash/2/c", "active"), ("1/models/m-1", "active")]:
        write(tmp_path / run / "meta.yaml", [f"lifecycle_stage: {stage}"])
        write(tmp_path / run / "metrics/loss", ["1000 2.5 0", "2000 1.5 10 train 0a1b", "3000 nan 20"])
        write(tmp_path / run / "metrics/metrics/top 1", ["1001 0.25 0", "2001 0.5 10"])
        write(tmp_path / run / "metrics/system/disk", ["1000 7 0", "9000 8 1"])
        write(tmp_path / run / "artifacts/metrics/final.json", ["{}"])
    (arm,), (note,) = arms_in([tmp_path])
    assert len(arm.runs) == 1 and "diverged. From step 20" in note
    curves = {curve.name: curve.values.to_dict() for curve in arm.first.analysed}
    assert curves == {"loss": {0: 2.5, 10: 1.5}, "metrics/top 1": {0: 0.25, 10: 0.5}}
    write(tmp_path / "1/a/metrics/loss", ["1000 2.5 0", "2000 1.5"])
    assert "loss:2: expected a time, a value and a step" in error_of(tmp_path)


@pytest.mark.parametrize("name", ["wandb/run-1/run-a1.wandb", "mlflow.db"])
def test_a_trackers_binary_store_gets_the_way_to_export_it(tmp_path, name):
    write(tmp_path / name, []).write_bytes(b":W&B\xe1\xbe\x00")
    assert "as CSV" in error_of(tmp_path) and "as CSV" in error_of(tmp_path / name)
