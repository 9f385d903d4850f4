"""Made-up records of a world in which every claim holds, and of one in which none does."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from folscope.analysis import evidence, seeds
from folscope.analysis.arms import Arm
from folscope.analysis.curves import Run
from folscope.analysis.verdicts import judge
from folscope.store.records import SCHEMA

STEPS = np.unique([0, *np.geomspace(1, 10_000, 90).round()])
NAMES = (
    "follows dyck staircase early inversion late-drop brackets-first brackets-dyck "
    "overfit overfit-inversion copying prefix priming"
)


def made_up(true, seed, priming=0, slower=1, late_drop=False):
    rng, rows = np.random.default_rng([seed, priming]), []
    delay = slower * np.exp(rng.normal(0, 0.03))

    def at(*places):
        return sum(expit(np.log((STEPS + 1e-9) / place / delay) / 0.1) for place in places)

    def add(probe, metric, values, **labels):
        noisy = values + rng.normal(0, 0.004, len(STEPS))
        rows.append(
            pd.DataFrame(
                {"step": STEPS + priming, "probe": probe, "metric": metric, "value": noisy, "stderr": 0.01} | labels
            )
        )

    training, falls = 7 - 2 * at(15, 60), (15, 60, 500, 3000) if true else (300, 3000)[: 1 + late_drop]
    add("train", "loss", training)
    add("loss", "loss", training, set="validation")
    add("loss", "loss", training + 1 if true else 14 - training, set="folio")
    add("loss", "normalised_loss", 5 - at(15, 60) + true * at(500), set="held-out")
    for symbol in "()∧∨":
        places = ((15, 60) if true else (900,)) if symbol in "()" else (200,)
        add("loss", "normalised_loss", 4 - at(*places), set="validation", symbol=symbol)
    for depth in range(1, 8):
        inverted = 0.02 * (depth - 4) * (1 - 2 * true * at(500)) + bool(priming) * (0.5 if true else -0.5)
        add("dyck", "loss", 7 - at(*falls) + inverted, set=f"dyck-1-{depth}")
        add(
            "dyck",
            "normalised_loss",
            (0.9 - 0.2 * at(60) if true else 4 - at(*falls)) + inverted,
            set=f"dyck-1-{depth}",
        )
        rows.append(
            pd.DataFrame(
                {
                    "step": [0],
                    "probe": "dyck-baseline",
                    "metric": "uniform_normalised_loss",
                    "value": 0.8,
                    "set": f"dyck-1-{depth}",
                }
            )
        )
    for layer in (0, 1):
        add("circuits", "ov_positivity", 0.9 * at(50 if (layer == 0) == true else 5000), layer=layer, head=0)
        for metric in ("prefix_matching", "qk_positivity"):
            add("circuits", metric, 0.9 * layer * at(2000 if true else 10), layer=layer, head=0)
    config = {"train": {"steps": 10_000 + priming, "warmup": 1000}, "model": {"layers": 2}}
    frame = pd.concat(rows, ignore_index=True).reindex(columns=SCHEMA.names).astype({"step": int})
    return Run(f"seed{seed}", {"config": config, "identity": config, "priming_steps": priming}, frame)


@cache
def verdicts(true, count, late_drop=False):
    arms = [
        Arm(name, [made_up(true, seed, priming, late_drop=late_drop) for seed in range(count)])
        for name, priming in [("main", 0), ("primed", 100)]
    ]
    return {claim.name: claim.readings[0][1].verdict for claim in judge(arms)}


def test_each_claim_is_supported_where_it_is_true():
    assert verdicts(True, 5) == dict.fromkeys(NAMES.split(), "supported")


def test_each_claim_is_contradicted_where_it_is_false():
    """A late drop that stays is a second step, so that claim needs a world of its own."""
    found = verdicts(False, 5) | {"late-drop": verdicts(False, 5, late_drop=True)["late-drop"]}
    assert found == dict.fromkeys(NAMES.split(), "contradicted")


@pytest.mark.parametrize("true", [True, False])
def test_each_claim_is_inconclusive_on_two_seeds(true):
    assert verdicts(true, 2) == dict.fromkeys(NAMES.split(), "inconclusive")


def test_unfinished_runs_and_short_curves_are_no_evidence():
    runs = [made_up(True, seed) for seed in range(5)]
    unfinished = [Run(run.name, run.info, run.frame[run.frame.step < 5000]) for run in runs]
    sparse = [Run(run.name, run.info, run.frame[run.frame.step.isin([0, 1, 10_000])]) for run in runs]
    assert {claim.readings[0][1].verdict for claim in judge([Arm("main", unfinished)])} == {"inconclusive"}
    assert [claim.name for claim in judge([Arm("main", sparse)]) if claim.readings[0][1].seeds] == ["dyck"]


def test_a_few_seeds_with_a_late_drop_give_no_verdict():
    claims = judge([Arm("main", [made_up(seed < 3, seed) for seed in range(7)])])
    found = next(claim for claim in claims if claim.name == "late-drop").readings[0][1]
    assert (found.seeds, found.verdict) == (3, "inconclusive")


def test_the_intervals_are_the_textbooks():
    these, those = [1.0, 1.4, 0.7, 1.2], [0.2, 0.9, 0.1]
    assert evidence.of_mean(these, 0)[1:3] == pytest.approx(tuple(stats.ttest_1samp(these, 0).confidence_interval(0.9)))
    welch = stats.ttest_ind(these, those, equal_var=False).confidence_interval(0.9)
    assert evidence.of_difference(these, those)[1:3] == pytest.approx(tuple(welch))
    assert evidence.of_share([True] * 4 + [False, None])[1:3] == pytest.approx(
        tuple(stats.binomtest(4, 5).proportion_ci(0.9))
    )


def test_transitions_are_matched_between_seeds_and_followed_across_arms():
    main = Arm("main", [made_up(True, seed) for seed in range(4)] + [made_up(False, 4)])
    found = seeds.matched(main, "held-out/normalised_loss")
    assert [own.step for own in found] == pytest.approx([15, 60, 500], rel=0.08)
    assert [len(own.members) for own in found] == [5, 5, 4]
    slow, primed, without = (
        Arm("other", [made_up(true, s, **own) for s in range(5, 8)])
        for true, own in [(True, {"slower": 4}), (True, {"priming": 100}), (False, {})]
    )
    verdict, ratio = seeds.shift(found[0], slow)
    assert verdict == "later" and np.exp(ratio.effect) == pytest.approx(4, rel=0.1)
    assert (seeds.shift(found[1], primed)[0], seeds.shift(found[2], without)[0]) == ("unmoved", "absent")


def test_half_way_and_onset_are_where_they_were_planted():
    run = made_up(True, 0)
    assert seeds.half_way(run.curves["validation/normalised_loss/∧"]) == pytest.approx(200, rel=0.08)
    assert seeds.onset(run, "ov_positivity") == pytest.approx(55, rel=0.15)
