"""Each claim's verdict where it holds, where one of its clauses just fails, and where it cannot be tested."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from running import FEW_TESTS, folscope, sets
from scipy.special import expit
from worlds import NEVER, World, arm, cut_short, made_up

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Curve
from folscope.analysis.detector.phases import detection_of
from folscope.analysis.history import History
from folscope.analysis.verdicts import Experiment, judge
from folscope.experiments.runs.run_config import schedule
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.study.claims.standing import greatest_other_fall, limit_of_trust, trusted_step
from folscope.study.claims.thirteen import CLAIMS
from folscope.study.page import figures

BY_NAME = {claim.__name__.replace("_", "-"): claim for claim in CLAIMS}
SHUFFLED, PRIMED = World(source="shuffled", inverts=(NEVER, NEVER)), World(source="prose", dyck_shift=0.5)


@pytest.fixture(scope="module", autouse=True)
def each_curve_searched_once():
    """Two worlds differ in few of their curves, and the detector is a pure function of a curve's numbers."""
    found = {}

    def detection(curve):
        key = tuple(np.asarray(given, float).tobytes() for given in curve._detector_inputs)
        if key not in found:
            found[key] = detection_of(*curve._detector_inputs)
        return found[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Curve, "_detection", property(detection))
        yield


def evidence(name, world, seeds=5, controls=(SHUFFLED, PRIMED)):
    """One run stands for all the seeds, which spares the detector, except where seeds must be paired."""
    numbers = range(seeds) if name == "priming" else [0] * seeds
    arms = [arm(world, numbers), *(arm(control, numbers, control.source) for control in controls)]
    return judge(BY_NAME[name], arms).evidence


@pytest.mark.parametrize("name", BY_NAME)
def test_each_claim_is_supported_where_it_holds_and_inconclusive_on_two_seeds(name):
    assert (evidence(name, World()).verdict, evidence(name, World(), seeds=2).verdict) == ("supported", "inconclusive")
    assert len(BY_NAME) == 13


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("follows", {"folio_follows": False}),
        ("follows", {"validation_follows": False}),
        ("follows", {"folio_moves": ((5000, 2),)}),  # it falls by 4, and then rises by 2
        ("follows", {"folio_moves": ((500, 1.5), (2000, -1.5))}),  # it rises and recovers
        ("follows", {"folio_moves": ((60, 2),)}),  # it has only the first fall
        ("follows", {"folio_moves": ((15, 1.9), (60, 1.9))}),  # it has the same shape, but hardly falls
        ("dyck", {"normalised_dyck": 0.85}),
        ("staircase", {"dyck_falls": (300,)}),
        ("early", {"dyck_falls": (15, 130, 500)}),
        ("early", {"dyck_falls": (300, 1200)}),
        ("inversion", {"inverts": (NEVER, NEVER)}),
        ("inversion", {"inverts": (20, 100)}),
        ("inversion", {"inverts": (500, 600)}),  # two measurements
        ("late-drop", {"late_drop_stays": 0.35}),
        ("brackets-first", {"bracket_falls": (15,)}),
        ("brackets-first", {"connective_falls": (11,)}),
        ("brackets-dyck", {"bracket_falls": (6, 60)}),
        ("brackets-dyck", {"bracket_falls": (15, 150)}),
        ("brackets-dyck", {"bracket_falls": (15, 9000)}),  # under way, but it began too late
        ("overfit", {"held_out_rises": ()}),
        ("overfit", {"dyck_falls": (15, 480), "held_out_rises": (200,)}),
        ("overfit-inversion", {"dyck_falls": (15, 60, 1300)}),
        ("overfit-inversion", {"inverts": (1300, NEVER)}),
        ("overfit-inversion", {"inverts": (110, NEVER)}),
        ("copying", {"copying": (1300, 0)}),
        ("copying", {"copying": (50, 1)}),
        ("prefix", {"prefix_matching": (30, 1)}),
        ("prefix", {"qk_positivity": (30, 1)}),
        ("prefix", {"prefix_matching": (2000, 0)}),
        ("prefix", {"qk_positivity": (2000, 0)}),
    ],
    ids=str,
)
def test_a_near_miss_in_one_clause_contradicts_its_claim(name, change):
    assert evidence(name, World(**change)).verdict == "contradicted"


@pytest.mark.parametrize(
    ("name", "change", "finding"),
    [
        ("late-drop", {"dyck_falls": (300,)}, "no second fall"),
        ("brackets-dyck", {"bracket_falls": (15,)}, "brackets has no second fall"),
        ("brackets-dyck", {"dyck_falls": (15,)}, "Dyck-1 loss has no second fall"),
        ("overfit", {"dyck_falls": (15,)}, "no second transition"),
        ("overfit", {"held_out_rises": (), "dyck_noise": 1}, "held-out rules has no rise"),
        ("overfit-inversion", {"held_out_rises": ()}, "no rise"),
        ("overfit-inversion", {"dyck_falls": (15, 60)}, "no third transition"),
        ("overfit-inversion", {"inverts": (NEVER, NEVER)}, "no inversion"),
        ("prefix", {"copying": (NEVER, 0)}, "no head has come to copy"),
        ("prefix", {"prefix_matching": (NEVER, 1)}, "no head's prefix matching"),
    ],
    ids=str,
)
def test_a_claim_fails_with_what_it_rests_on_if_that_would_have_been_found(name, change, finding):
    found = evidence(name, World(**change))
    assert found.verdict == "contradicted" and found.finding.startswith("In 5 of 5 seeds") and finding in found.finding


def test_a_rise_that_a_falling_curve_would_hide_is_not_said_to_be_absent():
    """The curve has little noise, but its trend would swallow a rise of a fifth of its range."""
    world = World(held_out_rises=(), held_out_slope=-4)
    curve = made_up(world).curve("held-out/normalised_loss")
    assert 0.2 * (curve.values.max() - curve.values.min()) < curve.smallest_rise
    assert evidence("overfit", world).verdict == "untestable"


def test_the_greatest_other_fall_leaves_out_those_that_were_found_and_spikes():
    steps = np.geomspace(1, 10_000, 200)
    values = pd.Series(9 - 4 * expit(np.log(steps / 100) / 0.1) - 0.1 * np.log(steps), steps)
    values.iloc[170] += 3
    assert greatest_other_fall(Curve("", "", values)) == pytest.approx(0.1 * np.log(3.3), abs=0.03)
    assert greatest_other_fall(Curve("", "", values.drop(steps[140:190]))) == np.inf


def test_an_inversion_must_beat_the_shuffled_arm_by_more_than_seeds_differ():
    def against(shuffled, seeds):
        arms = [arm(World(gap_wander=0.01)), arm(replace(shuffled, gap_wander=0.01), seeds, "shuffled")]
        return judge(BY_NAME["inversion"], arms).evidence

    assert against(World(source="shuffled"), range(5, 8)).verdict == "inconclusive"
    assert against(SHUFFLED, [5]).verdict == "inconclusive"
    clear = against(SHUFFLED, range(3))
    planted = 2 * 0.02 * (6.5 - 1.5)  # the slope changes its sign, between depths 1 and 2, and 6 and 7
    assert clear.verdict == "supported" and clear.effect == pytest.approx(planted, abs=0.03)


def test_a_shuffled_arm_that_ends_before_the_inversion_cannot_contradict_it():
    short = World(source="shuffled", inverts=(100, NEVER), stop_at=300)
    assert "may come later" in evidence("inversion", World(), controls=[short]).reason


def test_priming_that_lowers_the_loss_contradicts_its_claim():
    assert evidence("priming", World(), controls=[replace(PRIMED, dyck_shift=-0.05)]).verdict == "contradicted"


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("follows", {"folio_follows": False, "folio_trigram": 9}, "hardly trained"),
        ("dyck", {"normalised_dyck": 2, "stop_at": 130}, "needs step 10,000"),
        ("staircase", {"dyck_falls": (30,), "stop_at": 130}, "needs step 10,000"),
        ("staircase", {"dyck_falls": (300,), "dyck_noise": 0.2}, "too noisy"),
        ("staircase", {"dyck_falls": (300, 9000)}, "under way"),
        ("early", {"stop_at": 130, "noisy_from": 40}, "needs step 182"),
        ("early", {"stop_at": 130, "noisy_from": 66}, "under way"),
        ("inversion", {"stop_at": 300}, "needs step 10,000"),
        ("follows", {"stop_at": 130}, "needs step 10,000"),
        ("late-drop", {"dyck_falls": (300,), "dyck_noise": 0.2}, "too noisy"),
        ("late-drop", {"dyck_falls": (15, 60, 9000)}, "under way"),
        ("brackets-first", {"stop_at": 130, "bracket_falls": (60, 300)}, "needs step 10,000"),
        ("brackets-first", {"bracket_falls": (60, 9000)}, "under way"),
        ("brackets-dyck", {"stop_at": 66}, "under way"),
        ("brackets-dyck", {"dyck_falls": (15, 9000), "bracket_falls": (15, 4000)}, "under way"),
        ("brackets-dyck", {"dyck_falls": (15,), "bracket_falls": (15, 3000), "dyck_noise": 0.2}, "too noisy"),
        ("overfit", {"stop_at": 130}, "needs step 10,000"),
        ("overfit-inversion", {"dyck_falls": (15, 60), "stop_at": 2000}, "needs step 10,000"),
        ("copying", {"copying": (500, 0), "stop_at": 130}, "needs step 1,000"),
        ("prefix", {"stop_at": 130}, "needs step 10,000"),
    ],
    ids=str,
)
def test_what_could_not_have_been_seen_is_untestable_with_its_reason(name, change, reason):
    found = evidence(name, World(**change))
    assert found.verdict == "untestable" and reason in found.reason


@pytest.mark.parametrize(("name", "reason"), [("inversion", "shuffled tokens"), ("priming", "no primed arm")])
def test_a_claim_that_needs_a_control_is_untestable_without_it(name, reason):
    assert reason in evidence(name, World(), controls=()).reason


def test_a_run_that_stops_early_can_still_support_a_claim():
    assert evidence("early", World(stop_at=130)).verdict == "supported"


def test_a_small_batch_is_trusted_until_the_noise_exceeds_it_unless_the_run_is_whole():
    assert trusted_step(made_up(World(stop_at=130, noisy_from=40))) == 37
    assert trusted_step(made_up(World(noisy_from=40))) == 10_000
    quiet = made_up(World(stop_at=130, noisy_from=1000))
    assert trusted_step(quiet) == quiet.last_step
    assert not limit_of_trust([quiet])
    assert "after step 37 " in limit_of_trust([quiet, made_up(World(stop_at=130, noisy_from=40))])


def test_one_rough_estimate_does_not_end_the_trust_but_a_lasting_lack_of_signal_does():
    quiet = made_up(World(stop_at=130, noisy_from=1000))

    def with_signal(value, at):
        frame = quiet.frame.copy()
        frame.loc[(frame.metric == "gradient_signal") & at, "value"] = value
        return History(quiet.name, quiet.info, frame)

    assert trusted_step(with_signal(-1, quiet.frame.step == 10)) == quiet.last_step
    assert trusted_step(with_signal(-1, quiet.frame.step >= 0)) == 0


def test_the_figure_of_batches_has_each_batch_and_says_how_far_it_is_judged():
    def at_batch(rows, noisy_from):
        run = made_up(World(stop_at=130, noisy_from=noisy_from))
        info = run.info.model_copy(update={"identity": {"train": {"batch": rows}}, "tokens_per_step": 1024 * rows})
        return Arm(f"batch-{rows}", [History(run.name, info, run.frame)])

    shuffled = arm(World(stop_at=130, source="shuffled"), name="shuffled")
    figure = figures.figure_of_batches([at_batch(2, 40), shuffled, at_batch(8, 80)])
    assert figure.caption.endswith("at 2,048 tokens per step, 37; at 8,192 tokens per step, 77.")
    noise = figure.panels[-1].lines
    assert {label: 10 ** band.value[0] for label, band in noise.items()} == pytest.approx(
        {"2,048 tokens per step": 1024, "8,192 tokens per step": 4096}
    )
    assert figures.figure_of_batches([arm(World())]) is None


@pytest.mark.parametrize("name", BY_NAME)
def test_a_model_that_learns_nothing_gives_no_verdict(name):
    assert "learned next to nothing" in evidence(name, World(learns=False)).reason


def test_an_unfinished_run_is_judged_as_far_as_it_goes():
    cut = cut_short(made_up(World()), 700)
    arms = [Arm("main", [cut] * 5), arm(SHUFFLED, [0] * 5, "shuffled"), arm(PRIMED, [0] * 5, "primed")]
    verdicts = {name: judge(claim, arms).evidence.verdict for name, claim in BY_NAME.items()}
    needs_the_end = {"follows", "dyck", "inversion", "late-drop", "prefix", "priming"}
    assert {verdicts[name] for name in needs_the_end} == {"untestable"}
    assert {verdicts[name] for name in ("early", "brackets-first", "brackets-dyck", "copying")} == {"supported"}
    assert "contradicted" not in verdicts.values()


def test_a_users_claim_gets_unfinished_runs_only_if_it_asks():
    experiment = Experiment.of(Arm("main", [cut_short(made_up(World()), 700)] * 5))
    assert experiment.share(lambda run: True).verdict == "untestable"
    assert experiment.so_far().share(lambda run: True).verdict == "supported"


@pytest.mark.parametrize("stop_at", [None, 250])
def test_a_rise_in_dyck_loss_is_not_the_drop_that_brackets_coincide_with(stop_at):
    world = World(dyck_falls=(15,), dyck_rises=(60,), stop_at=stop_at)
    judged = judge(BY_NAME["brackets-dyck"], [arm(world, [0] * 5)])
    assert judged.evidence.verdict == "contradicted"
    assert dict(judged.readings)["k = 1, counting rises"].verdict == "supported"
    early = dict(judge(BY_NAME["early"], [arm(world, [0] * 5)]).readings)
    assert (early["k = 1"].verdict, early["k = 1, falls alone"].verdict) == ("supported", "contradicted")


def test_a_second_dyck_fall_is_not_called_absent_while_it_could_still_come_in_time():
    assert "needs step" in evidence("brackets-dyck", World(dyck_falls=(15,), stop_at=105)).reason


def with_change(run, rows, change):
    """The run with `change`, a function of the step, added to the records that the query `rows` selects."""
    frame = run.frame.copy()
    frame.loc[frame.eval(rows), "value"] += change(frame.step)
    return Arm("main", [History(run.name, run.info, frame)] * 5)


@pytest.mark.parametrize(("name", "middle"), [("brackets-dyck", 105), ("early", 90)])
def test_a_fall_that_is_half_made_where_a_run_stops_is_not_called_absent(name, middle):
    def falls_alone(stop_at):
        run = made_up(World(dyck_falls=(15,), dyck_noise=0.02, stop_at=stop_at))
        slow = with_change(run, "probe == 'dyck'", lambda step: -0.35 * expit(np.log((step + 1e-9) / middle) / 0.27))
        readings = dict(judge(BY_NAME[name], [slow]).readings)
        return readings.get("k = 1, falls alone", readings["k = 1"]).verdict

    assert (falls_alone(middle + 25), falls_alone(None)) == ("untestable", "supported")


def test_a_rise_that_is_under_way_supports_overfitting_only_at_the_end_of_the_schedule():
    cut = Arm("main", [cut_short(made_up(World()), 560)] * 5)
    assert all("under way" in found.reason for _, found in judge(BY_NAME["overfit"], [cut]).readings)
    assert evidence("overfit", World(stop_at=1500)).verdict == "supported"
    assert evidence("overfit", World(held_out_rises=(9000,))).verdict == "supported"


@pytest.mark.parametrize("blows_up_at", [200, 550])
def test_a_rise_of_every_loss_is_divergence_and_not_overfitting(blows_up_at):
    cut = cut_short(made_up(World(held_out_rises=())), 700)
    diverged = with_change(cut, "metric in ('loss', 'normalised_loss')", lambda step: 2.0 * (step > blows_up_at))
    assert all("diverged" in found.reason for _, found in judge(BY_NAME["overfit"], [diverged]).readings)


def test_seeds_that_say_nothing_are_not_dropped_in_favour_of_a_claim():
    runs = [made_up(World())] * 5 + [made_up(World(dyck_falls=(300,), dyck_noise=0.2))] * 4
    assert judge(BY_NAME["staircase"], [Arm("main", runs)]).evidence.verdict == "inconclusive"


@pytest.mark.parametrize("name", BY_NAME)
def test_a_seed_that_diverged_counts_against_every_claim(name):
    *whole, lost = (made_up(World(), seed) for seed in (range(5) if name == "priming" else [0] * 6))
    controls = [arm(SHUFFLED, [0] * 5, "shuffled"), arm(PRIMED, name="primed")]
    found = judge(BY_NAME[name], [Arm("main", whole, [cut_short(lost, 30)]), *controls]).evidence
    assert (found.verdict, found.seeds, found.silent) == ("inconclusive", len(whole), 1)


def test_a_control_arm_may_be_measured_less():
    sparse = arm(PRIMED, name="primed")
    for place, run in enumerate(sparse.runs):
        info = run.info.model_copy(update={"identity": run.info.identity | {"probes": {"cheap": ["dyck"]}}})
        sparse.runs[place] = History(run.name, info, run.frame)
    assert judge(BY_NAME["priming"], [arm(World()), sparse]).evidence.verdict == "supported"


def test_a_real_run_that_learns_nothing_has_only_untestable_claims(tmp_path):
    still = sets(train__rate=1e-7, probes__cheap_points=14, probes__expensive_points=0)
    folscope("run", "smoke", "--out", tmp_path, *FEW_TESTS, *still)
    assert set(pd.read_csv(tmp_path / "tables/claims.csv").verdict) == {"untestable"}


@pytest.mark.parametrize(
    ("name", "world"), [("prefix", World(prefix_matching=(200, 1), qk_positivity=(200, 1))), ("priming", World())]
)
def test_a_claim_about_the_end_is_not_judged_where_the_trust_ends(name, world):
    noisy = replace(world, stop_at=5000, noisy_from=1000)
    primed = arm(replace(noisy, source="prose", dyck_shift=1), name="primed")
    assert "counts only up to step" in judge(BY_NAME[name], [arm(noisy), primed]).evidence.reason


def test_priming_is_not_judged_before_the_end():
    assert "needs step" in evidence("priming", World(stop_at=250), controls=[replace(PRIMED, stop_at=250)]).reason


def test_copying_is_not_called_late_if_the_warm_up_was_not_measured():
    whole = made_up(World())
    sparse = History("sparse", whole.info, whole.frame[~whole.frame.step.between(1, 1000)])
    found = judge(BY_NAME["copying"], [Arm("main", [sparse] * 5)]).evidence
    assert found.verdict == "untestable" and "warm-up" in found.reason


def test_a_batch_that_is_never_trusted_says_so():
    assert "counts only up to step 0" in evidence("early", World(stop_at=130, noisy_from=1)).reason


def test_a_circuit_that_shows_only_as_a_run_stops_is_not_yet_evidence():
    assert evidence("copying", World(copying=(112, 0), stop_at=130)).verdict == "untestable"
    assert evidence("copying", World(copying=(112, 0), stop_at=200)).verdict == "supported"


def test_the_replica_has_both_controls_and_the_points_that_early_and_the_inversion_need():
    runs = {run.name: run.config for run in load_sweep("replicate", ["prose=speeches"]).runs}
    main, shuffled, primed = (runs[f"{name}-seed2"] for name in ("main", "shuffled", "primed"))
    dyck_steps = [schedule(config, config.probes.cheap_points) for config in (main, shuffled)]
    assert dyck_steps[0] == dyck_steps[1] >= set(range(main.train.warmup // 10 + 1))
    assert runs["long-warmup-seed2"].train.warmup == 4 * main.train.warmup
    assert primed.train.curriculum == [(100, {"prose": 1}), (main.train.steps, {"corpus": 1})]
    assert primed.used_sources["prose"].path.name == "speeches"
