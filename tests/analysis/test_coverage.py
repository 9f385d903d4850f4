"""The simulations behind the manual's table of intervals, in small."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

ROOT = Path(__file__).parents[2]
SIMULATIONS = runpy.run_path(str(ROOT / "benchmarks/coverage.py"))["SIMULATIONS"]


@pytest.mark.parametrize("label", SIMULATIONS)
def test_an_interval_covers_no_less_than_it_states_and_is_in_the_manual(label):
    stated, simulate = SIMULATIONS[label]
    rng = np.random.default_rng(1)
    covered = [outcome for _ in range(100) if (outcome := simulate(rng)) is not None]
    assert stats.binomtest(sum(covered), len(covered), stated, alternative="less").pvalue > 0.002
    assert f"| {label} | {stated:.0%} |" in (ROOT / "docs/statistics.md").read_text("utf-8")
