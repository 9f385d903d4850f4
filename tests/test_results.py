"""The records that are kept in results/, and the script that keeps them."""

import re
import runpy
from pathlib import Path

import pandas as pd
import pytest
from running import folscope, sets

from folscope import open_run
from folscope.analysis.arms import read_arms
from folscope.analysis.verdicts import judge
from folscope.errors import InputError
from folscope.store.sweep_folder import read_sweep_info
from folscope.study.claims.thirteen import CLAIMS

RESULTS = Path(__file__).parents[1] / "results"
keep = runpy.run_path(str(RESULTS / "keep.py"))["keep"]
SWEEP = """
extends = "smoke"
corpus = { tokens = 20_000, schemas = 10, proofs = 2 }
eval = { examples = 8, per_rule = 1, dyck_types = 1, dyck_depths = 1 }
train = { steps = 6, warmup = 2, gradient_noise = true }
probes = { cheap = ["loss"], cheap_points = 3, expensive = [] }
"""


def one_seed(tmp_path, seed, *options):
    (tmp_path / "sweep.toml").write_text(SWEEP)
    out = tmp_path / f"part{seed}"
    folscope("sweep", tmp_path / "sweep.toml", "--out", out, "--no-report", *sets(seeds=f"[{seed}]"), *options)
    return out


def in_order(run):
    labels = ["step", "probe", "set", "rule", "metric", "symbol"]
    return open_run(run).metrics().sort_values(labels, ignore_index=True)


def test_a_sweep_is_kept_in_parts_with_all_its_records_but_only_from_runs_that_are_alike(tmp_path):
    kept = tmp_path / "kept"
    for seed in (0, 1):
        part = one_seed(tmp_path, seed)
        keep(part, kept)
        found, expected = in_order(kept / f"main-seed{seed}"), in_order(part / f"runs/main-seed{seed}")
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=0)
    with pytest.raises(InputError, match=r"train\.rate was 0\.003, is now 0\.001"):
        keep(one_seed(tmp_path, 2, *sets(train__rate=0.001)), kept)
    with pytest.raises(InputError, match="it ends at step 4, not 6"):
        keep(one_seed(tmp_path, 3, *sets(train__stop_at=4)), kept)
    assert read_sweep_info(kept).arms == {"main": ["main-seed0", "main-seed1"]}
    assert not list(kept.rglob("*.safetensors"))


def test_the_main_arm_comes_first_though_it_is_kept_last(tmp_path):
    arms = ["--set", "arms.main.train.batch=2", "--set", "arms.larger.train.batch=4"]
    for arm in ("larger", "main"):
        keep(one_seed(tmp_path, 0, *arms, "--arm", arm), tmp_path / "kept")
    assert list(read_sweep_info(tmp_path / "kept").arms) == ["main", "larger"]


def test_an_arms_only_run_gives_way_to_the_same_run_taken_further(tmp_path):
    kept = tmp_path / "kept"
    keep(one_seed(tmp_path, 0, *sets(train__stop_at=4)), kept)
    whole = one_seed(tmp_path, 0)
    keep(whole, kept)
    found, expected = in_order(kept / "main-seed0"), in_order(whole / "runs/main-seed0")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=0)
    assert found.step.max() == 6


@pytest.mark.parametrize(("sweep", "column"), [("replicate", 0), ("paper-start", 1)])
def test_the_manual_gives_the_verdicts_that_the_kept_records_give(sweep, column):
    arms, _ = read_arms([RESULTS / sweep])
    judged = [judge(claim, arms) for claim in CLAIMS]
    computed = {claim.name: claim.evidence.verdict for claim in judged}
    manual = (RESULTS.parent / "docs/study.md").read_text(encoding="utf-8")
    table = manual.partition("## The thirteen claims")[2]
    rows = re.findall(r"^\| `([a-z-]+)`: .* \| (\w+)[^|]* \| (\w+)[^|]* \|$", table, re.MULTILINE)
    assert {name: verdicts[column].lower() for name, *verdicts in rows} == computed
