import json

import pandas as pd
import pytest
from running import folscope, sets, started, wait_for

from folscope import open_run
from folscope.analysis.arms import read_arms
from folscope.experiments.sweeps.sweep_config import load_sweep

SWEEP = """
extends = "smoke"
seeds = 1
eval = { examples = 8, per_rule = 1 }
probes = { cheap = ["loss"], expensive = [] }
[arms.broken]
train.rate = 1e6
[arms.main]
seeds = 2
"""


def finished(folder):
    return [path.parent for path in sorted(folder.glob("runs/*/run.json")) if json.loads(path.read_bytes()).get("step")]


def test_a_killed_sweep_finishes_without_repeating_a_run_and_survives_a_failure(tmp_path):
    (tmp_path / "sweep.toml").write_text(SWEEP)
    out = tmp_path / "sweep"
    process = started("sweep", tmp_path / "sweep.toml", "--out", out, "--jobs", 1)
    wait_for((out / "logs/main-seed1.log").exists, process)
    process.kill()
    process.wait()
    assert finished(out) == [out / "runs/main-seed0"]
    log = (out / "logs/main-seed0.log").read_bytes()

    result = folscope("sweep", tmp_path / "sweep.toml", "--out", out, code=1)
    assert "broken-seed0 failed" in result.err and "not finite" in result.err
    assert len(finished(out)) == 2 and (out / "logs/main-seed0.log").read_bytes() == log
    assert len(list(out.glob("corpora/*"))) == 1
    ends = [
        open_run(run).metrics().query("step == 30 and set == 'validation' and metric == 'loss'").value.iloc[0]
        for run in finished(out)
    ]
    drawn = pd.read_csv(out / "figures/losses.csv").query("panel == 'validation' and step == 30")
    assert ends[0] != ends[1] and drawn[["low", "high"]].round(9).to_numpy().tolist() == [
        [round(end, 9) for end in sorted(ends)]
    ]
    assert (
        "another config" in folscope("sweep", tmp_path / "sweep.toml", "--out", out, *sets(train__batch=2), code=2).err
    )


def test_seeds_can_vary_the_weights_or_the_order_alone():
    seeds = {
        run.name: (run.config.train.weights_seed, run.config.train.order_seed, run.config.corpus.seed)
        for run in load_sweep("replicate-paper").runs
    }
    assert [seeds[f"{arm}-seed2"] for arm in ("main", "weights-only", "order-only")] == [
        (2, 2, 0),
        (2, 0, 0),
        (0, 2, 0),
    ]


def test_a_primed_arm_without_prose_is_left_out_with_a_note():
    sweep = load_sweep("replicate")
    assert "primed" not in {run.arm for run in sweep.runs} and "prose=PATH" in sweep.notes[0]


def test_seeds_that_would_give_one_run_are_refused(tmp_path):
    fixed = sets(train__weights_seed=0, train__order_seed=0)
    assert "would give one run" in folscope("sweep", "smoke", "--out", tmp_path, *fixed, code=2).err


def test_a_run_that_stopped_early_is_not_averaged_with_finished_ones(smoke, tmp_path):
    folscope("run", "smoke", "--out", tmp_path, "--no-report", *sets(seed=1, train__stop_at=1))
    (arm,), notes = read_arms([smoke, tmp_path])
    assert [run.name for run in arm.runs] == ["smoke"] and "furthest" in notes[-1]


def test_a_goal_against_an_arm_that_is_not_there_is_refused_before_any_work(tmp_path):
    refusal = folscope("sweep", "transfer", "--out", tmp_path / "sweep", *sets(goal__against="mian"), code=2)
    assert 'there is no arm "mian"' in refusal.err and not (tmp_path / "sweep").exists()


def test_a_million_runs_are_refused_before_any_is_planned(tmp_path):
    grid = sets(seeds=1000, grid__train__batch=list(range(1, 1001)))
    assert "1,000,000 runs" in folscope("sweep", "smoke", "--out", tmp_path, *grid, code=2).err


@pytest.mark.parametrize("typed", ["0.9,0.99", "[0.9, 0.99]", "[.9, .99]"])
def test_a_list_is_read_with_or_without_its_brackets(typed):
    assert load_sweep("smoke", [f"train.betas={typed}"]).runs[0].config.train.betas == (0.9, 0.99)
