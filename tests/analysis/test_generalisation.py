"""The map of generalisation, on made-up runs whose thresholds are known."""

import math
from types import SimpleNamespace

import pandas as pd
import pytest
from running import folscope as command
from scipy import stats
from tiny_task import SETTINGS, reverse

import folscope
from folscope.analysis.arms import Arm
from folscope.analysis.generalisation import map_of
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.report.grid_figures import map_in_words

COUNTS, STEPS = [10, 100, 1000, 10_000], [0, 10, 20, 40, 80, 160, 320]
FINE = [round(100 * 1.25**power) for power in range(15)]


def made_up(seed, new, generalises=20, finished=True, tests=10**9, baseline=0.0, answers=None):
    curves = {
        "seen/accuracy": pd.Series([float(step >= 20) for step in STEPS], STEPS),
        "test/accuracy": pd.Series([new * (step >= generalises) for step in STEPS], STEPS),
    }
    return SimpleNamespace(
        seed=seed,
        finished=finished,
        folder=answers and SimpleNamespace(details=lambda *_: pd.DataFrame({"reference": list(answers)})),
        info=SimpleNamespace(identity={"problems": {"seed": 0}}),
        curve=lambda name: SimpleNamespace(values=curves[name], baselines={"nearest": baseline}),
        rows=lambda **_: pd.DataFrame({"n": [tests]}),
    )


def mapped(threshold, widths=(32, 128), changed=lambda seed, count: {}, counts=COUNTS, **options):
    """Accuracy rises by 0.15 with each tenfold count."""
    grid = {f"{c}-{w}": {"problems.count": c, "model.width": w} for c in counts for w in widths}
    arms = []
    for name, cell in grid.items():
        count, width = cell.values()
        accuracies = [0.5 + 0.15 * math.log10(count / threshold(width, seed)) for seed in range(3)]
        arms.append(Arm(name, [made_up(s, new, **options | changed(s, count)) for s, new in enumerate(accuracies)]))
    return map_of(arms, grid)


def of_accuracies(by_count, widths=(32,), **options):
    grid = {f"{c}-{w}": {"problems.count": c, "model.width": w} for c in by_count for w in widths}
    arms = [
        Arm(name, [made_up(seed, by_count[cell["problems.count"]], **options) for seed in range(3)])
        for name, cell in grid.items()
    ]
    return map_of(arms, grid)


def test_on_a_fine_grid_the_threshold_its_interval_and_its_exponent_are_those_that_were_planted():
    found = mapped(lambda width, seed: 50 * math.sqrt(width) * 2 ** (seed - 1), counts=FINE)
    planted = [50 * math.sqrt(32), 50 * math.sqrt(128)]
    assert found.thresholds.threshold.tolist() == pytest.approx(planted)
    factor = 2 ** (stats.t.ppf(0.95, 2) / math.sqrt(3))
    assert found.thresholds.high.tolist() == [min(c for c in FINE if c > one * factor) for one in planted]
    assert found.exponent.effect == pytest.approx(0.5)
    assert "multiplies that threshold by 1.41" in map_in_words(found)[-3]


def test_a_sharp_threshold_may_lie_anywhere_in_its_gap_of_the_grid():
    found = of_accuracies({30: 0, 100: 0, 300: 1, 1000: 1}, widths=(32, 64))
    assert found.thresholds[["low", "high"]].values.tolist() == [[100, 300]] * 2
    assert (2**found.exponent.low, 2**found.exponent.high) == pytest.approx((100 / 300, 300 / 100))
    assert map_in_words(found)[-3].startswith("With 3 seeds, this grid cannot tell whether model.width matters")


def test_guessing_one_of_two_answers_is_not_generalising():
    guessing = of_accuracies({30: 0.47, 100: 0.49, 300: 0.53, 1000: 0.52}, baseline=0.5)
    assert "stays under 75% throughout" in map_in_words(guessing)[0] and guessing.runs.generalised.isna().all()
    learning = of_accuracies({30: 0.5, 100: 0.5, 400: 1, 1000: 1}, baseline=0.5)
    assert learning.thresholds.threshold.tolist() == pytest.approx([200])


@pytest.mark.parametrize(
    ("answers", "nearest", "baseline"), [("0101", 0, 0.5), ("n" * 9 + "y", 0.84, 0.9), ("abcd", 0.4, 0.4)]
)
def test_the_baseline_is_never_below_what_a_constant_answer_scores(answers, nearest, baseline):
    found = of_accuracies({30: baseline, 100: baseline + 0.03}, baseline=nearest, answers=answers)
    assert found.baseline == pytest.approx(baseline) and found.runs.generalised.isna().all()


@pytest.mark.parametrize(
    ("settings", "seeds"), [({}, {0, 1, 2}), ({"vary": "both"}, {0}), ({"problems.seed": 7}, {7})], ids=str
)
def test_a_maps_seeds_draw_their_own_problems_unless_the_config_says_otherwise(settings, seeds):
    plan = load_sweep("prover-small", {"grid": {"problems.count": [5, 20]}} | settings)
    assert {run.config.problems.seed for run in plan.runs} == seeds


def test_a_small_test_set_widens_the_interval_of_seeds_that_agree():
    (row,) = mapped(lambda width, seed: 300, widths=[32], counts=FINE, tests=100).thresholds.itertuples()
    assert row.high == min(count for count in FINE if count > 300 * 10 ** (stats.norm.ppf(0.95) * 0.05 / 0.15))


def test_a_seed_that_is_unfinished_or_never_generalises_is_not_dropped():
    beyond = mapped(lambda width, seed: [200, 300, 20_000][seed], widths=[32])
    unfinished = mapped(lambda width, seed: 300, [32], lambda seed, count: {"finished": (seed, count) != (0, 100)})
    for found in (beyond, unfinished):
        assert found.thresholds.high.tolist() == [math.inf]
        assert "no interval" in map_in_words(found)[0]
    assert "at about 300 training problems" in map_in_words(beyond)[0] and "1 above the grid" in map_in_words(beyond)[0]
    assert "1 unfinished" in map_in_words(unfinished)[0]
    mostly_beyond = mapped(lambda width, seed: [300, 20_000, 20_000][seed], widths=[32])
    assert "stays under 50%" in map_in_words(mostly_beyond)[0]


def test_only_a_run_that_generalises_long_after_it_memorises_groks():
    found = mapped(lambda width, seed: 300, [32], lambda seed, count: {"generalises": 320 if seed == 1 else 40})
    assert found.runs[found.runs.groks][["seed", "count"]].values.tolist() == [[1, 1000], [1, 10_000]]


def test_a_grid_over_the_number_of_problems_gets_its_map_on_the_page_and_from_plot(tmp_path):
    settings = {
        "task": reverse,
        **SETTINGS,
        "seeds": 1,
        "grid": {"problems.count": [5, 20]},
        "out_of": 200,
    }
    sweep = folscope.sweep("concluder", tmp_path / "sweep", settings | {"probes.cheap": "accuracy"})
    assert sweep.map().runs["count"].tolist() == [5, 20]
    assert sweep.map().baseline >= 1 / SETTINGS["problems.tests"]
    assert f"stays under {sweep.map().level:.0%}" in (sweep.path / "report.html").read_text()
    command("plot", sweep.path, "--out", tmp_path / "map.svg")
    assert "share trained on" in (tmp_path / "map.svg").read_text()
    assert "--curve" in command("plot", sweep.runs[0].path, "--out", tmp_path / "no.svg", code=2).err
