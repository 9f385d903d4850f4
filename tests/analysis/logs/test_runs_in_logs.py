"""What belongs to a run: rollbacks, resumed jobs, divergence, and which logs are seeds."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import folscope

from folscope.analysis.logs.opening import arms_in
from folscope.report.figure import named_line

STEPS = range(10, 301, 10)


def write(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False, na_rep="")
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        path.write_text("".join(" ".join(f"{key} {value}" for key, value in row.items()) + "\n" for row in rows))
    return path


def rows_of(steps, value=1.0, **others):
    return [{"step": step, "loss": value + step / 1000, **others} for step in steps]


def values_of(arm, name="loss"):
    (run,) = arm.runs
    return run.curve(name).values.to_dict()


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".log"])
def test_a_rollback_drops_the_abandoned_tail_of_every_curve(tmp_path, suffix):
    first = [row for step in STEPS for row in [*rows_of([step], 5), {"step": step, "val": 5.5}][: 1 + (step % 50 == 0)]]
    (arm,), notes = arms_in([write(tmp_path / f"log{suffix}", [*first, *rows_of(range(110, 141, 10))])])
    assert values_of(arm) == pytest.approx({s: (5 if s <= 100 else 1) + s / 1000 for s in range(10, 141, 10)})
    assert values_of(arm, "val") == {50: 5.5, 100: 5.5}
    assert "goes back from step 300 to 110" in notes[0]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(0.1, 1), st.integers(8, 20)), max_size=4))
def test_what_remains_is_the_history_of_the_last_weights(tmp_path_factory, restarts):
    history = dict.fromkeys(range(1, 21), 0.5)
    rows = [{"step": step, "loss": value} for step, value in history.items()]
    for job, (share, length) in enumerate(restarts, 1):
        checkpoint = int(share * max(history))
        new = dict.fromkeys(range(checkpoint + 1, checkpoint + length), job + 0.5)
        history = {step: value for step, value in history.items() if step <= checkpoint} | new
        rows += [{"step": step, "loss": value} for step, value in new.items()]
    (arm,), _ = arms_in([write(tmp_path_factory.mktemp("log") / "log.jsonl", rows)])
    assert values_of(arm) == history


def test_rows_added_to_a_table_later_are_no_rollback(tmp_path):
    (arm,), notes = arms_in([write(tmp_path / "log.csv", rows_of([*STEPS, 15, 25]))])
    assert list(values_of(arm)) == sorted([*STEPS, 15, 25]) and not notes


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".log"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_run_that_ends_in_nan_is_said_to_have_diverged(tmp_path, suffix, value):
    log = write(tmp_path / f"log{suffix}", rows_of(STEPS[:20], lr=0.1) + rows_of(STEPS[20:], value, lr=0.1))
    is_blank = suffix == ".csv" and np.isnan(value)
    expected = '"loss" has no value after step 200' if is_blank else 'diverged. From step 210 on, "loss" is NaN'
    assert expected in folscope("phases", log).err
    (arm,), (note,) = arms_in([log])
    assert expected in note and max(values_of(arm)) == 200


def test_plot_says_that_a_run_diverged(tmp_path):
    log = write(tmp_path / "log.jsonl", rows_of(STEPS) + rows_of([310], np.nan))
    assert "diverged" in folscope("plot", log, "--curve", "loss", "--out", tmp_path / "loss.svg").err


def test_nan_between_the_values_of_a_sparse_column_is_no_divergence(tmp_path):
    rows = [row | {"val": 2.0 if row["step"] % 70 == 0 else "nan"} for row in rows_of(STEPS)]
    assert arms_in([write(tmp_path / "log.csv", rows)])[1] == []


def test_a_resumed_jobs_log_continues_its_own_seed(tmp_path):
    paths = [
        write(tmp_path / f"seed{seed}/version_{job}/metrics.csv", rows_of(steps, seed + job / 2))
        for seed in (1, 2)
        for job, steps in enumerate([STEPS[:20], STEPS[15:]])
    ]
    (arm,), notes = arms_in(paths)
    for seed, run in enumerate(arm.runs, 1):
        assert run.curve("loss").values.to_dict() == pytest.approx({s: seed + (s > 150) / 2 + s / 1000 for s in STEPS})
    assert len(arm.runs) == len(notes) == 2 and "resumes" in notes[0]


def test_a_continuation_of_an_unknown_run_is_no_seed(tmp_path):
    paths = [write(tmp_path / f"{n}.csv", rows_of(steps)) for n, steps in enumerate([STEPS[:20]] * 2 + [STEPS[20:]])]
    arms, notes = arms_in(paths)
    assert [len(arm.runs) for arm in arms] == [2, 1] and "could continue any of" in notes[0]


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["seed1/log.csv", "seed2/log.csv"], [2]),
        (["slurm-41.out", "slurm-57.out"], [2]),
        (["2030-01-02_03-04-05/a.csv", "2030-01-03_09-00-00/a.csv"], [2]),
        (["adam_s1.csv", "muon_s1.csv", "adam_s2.csv"], [2, 1]),
        (["lr0.1/log.csv", "lr0.01/log.csv"], [1, 1]),
        (["width_128.csv", "width_256.csv"], [1, 1]),
        (["0.1.csv", "0.2.csv"], [1, 1]),
    ],
)
def test_logs_are_seeds_only_if_their_names_say_no_more(tmp_path, names, sizes):
    arms, _ = arms_in([write(tmp_path / name, rows_of(STEPS)) for name in names])
    assert [len(arm.runs) for arm in arms] == sizes and len({arm.name for arm in arms}) == len(arms)


@pytest.mark.parametrize(("key", "sizes"), [("lr", [1, 1]), ("batch_size", [1, 1]), ("seed", [2])])
@pytest.mark.parametrize("in_hparams", [False, True])
def test_logs_with_different_settings_are_not_seeds(tmp_path, key, sizes, in_hparams):
    paths = []
    for number in (1, 2):
        columns = {} if in_hparams else {key: number}
        paths.append(write(tmp_path / f"version_{number}/metrics.csv", rows_of(STEPS, **columns)))
        if in_hparams:
            paths[-1].with_name("hparams.yaml").write_text(f"{key}: {number}\nlayers: 2\n")
    assert [len(arm.runs) for arm in arms_in(paths)[0]] == sizes
    result = folscope("phases", *paths)
    assert ("matched between" in result.out) == (sizes == [2]) == (f'differ in "{key}"' not in result.err)


def test_a_short_log_does_not_cut_the_others_in_a_figure(tmp_path):
    paths = [write(tmp_path / f"seed{seed}.csv", rows_of(STEPS[:length])) for seed, length in enumerate([5, 30])]
    (arm,), _ = arms_in(paths)
    assert list(named_line(arm, "loss").index) == list(STEPS)
