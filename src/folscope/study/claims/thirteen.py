"""The study's thirteen claims, each with its test. The first reading of a claim gives its verdict.

Only round brackets are trained, so the first reading is on Dyck-1, where the claims have their best chance.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.detector.phases import Transition
from folscope.analysis.evidence import Evidence, untestable
from folscope.analysis.history import History
from folscope.analysis.seeds import SAME_WITHIN
from folscope.analysis.verdicts import Experiment, Refuted
from folscope.errors import Untestable
from folscope.study.claims import inversion as inversions
from folscope.study.claims.onsets import heads_with, onset
from folscope.study.claims.standing import (
    CLAIMED_SIZE,
    FEWEST_POINTS,
    LEAST_LEARNING,
    all_hold,
    early_step,
    ended,
    first_transitions,
    measured,
    on_sound_steps,
    require_power,
    require_step,
    require_trained_tokens,
    transitions_of,
)

FALL, EITHER, RISE = -1, 0, 1
FOLLOWS_ABOVE = 1 - CLAIMED_SIZE
VANISHES_ABOVE = 0.75
BRACKETS, CONNECTIVES = "validation/normalised_loss/brackets", "validation/normalised_loss/connectives"
HELD_OUT = "held-out/normalised_loss"
FAMILIES = {"dyck-1": "k = 1", "dyck-2+": "k > 1", "dyck-1-merged": "k = 1, merged", "dyck-2+-merged": "k > 1, merged"}
Readings = Iterator[tuple[str, Evidence]]


def _families(experiment: Experiment) -> Iterator[tuple[str, str]]:
    for family, label in FAMILIES.items():
        if family == "dyck-1" or any(run.get(f"{family}/loss") for run in experiment.so_far().runs):
            yield family, label


def _share(experiment: Experiment, holds: Callable[[History], bool]) -> Evidence:
    """Judge each run as far as it goes. Every test here asks for the steps that it needs."""
    return experiment.so_far().share(on_sound_steps(holds))


def _mean(experiment: Experiment, effect: Callable[[History], float], above: float = 0.0) -> Evidence:
    return experiment.so_far().mean(on_sound_steps(effect), above)


def _shares(experiment: Experiment, holds: Callable[..., bool]) -> Readings:
    for family, label in _families(experiment):
        yield label, _share(experiment, partial(holds, family=family))


def _arms_with_source(experiment: Experiment, kind: str) -> list[Arm]:
    """Return the arms that are trained like the main one, but for a source of this kind."""
    main = Arm("main", experiment.so_far().runs)
    may_differ = ("sources.", "train.stages", "train.steps", "probes.")
    return [
        arm
        for arm in (experiment.controls if main.runs else ())
        if all(key.startswith(may_differ) for key in arm.changes(main))
        and any(key.endswith(".kind") and value == kind for key, value in arm.changes(main).items())
    ]


def _lasting(run: History, rises: list[Transition]) -> list[Transition]:
    """Return the rises that count. Short of the schedule's end, one that is under way may be a blip or a divergence."""
    if run.last_step >= run.config.train.steps:
        return rises
    ended(rises[0])
    return [rise for rise in rises if not rise.under_way]


def _later_rises(run: History, family: str) -> list[Transition]:
    """Return the rises of loss on held-out rules that come after the second transition of Dyck loss."""
    name = f"{family}/loss"
    all_hold(lambda: first_transitions(run, HELD_OUT, 1, RISE), lambda: first_transitions(run, name, 2))
    rises, second = first_transitions(run, HELD_OUT, 1, RISE), first_transitions(run, name, 2)[1]
    if later := [rise for rise in rises if rise.step > second.step]:
        ended(second)
        return _lasting(run, later)
    ended(rises[-1])
    require_power(run, HELD_OUT, RISE)
    raise Refuted("loss on held-out rules rises only before the second transition.")


def _lies_within(transition: Transition, low: float, high: float) -> bool:
    """Say whether a transition's step is in a range. For one under way, that is known only if it began too late."""
    return transition.start <= high and low <= ended(transition).step <= high


def _progress(loss: pd.Series) -> pd.Series:
    """Return the share of its whole fall that a loss has made by each step. A fall of under a tenth is none."""
    fall = loss.iloc[0] - loss.min()
    return (loss.iloc[0] - loss) / fall if fall >= LEAST_LEARNING * loss.iloc[0] else 0 * loss


def follows(experiment: Experiment) -> Readings:
    """Validation loss and loss on FOLIO follow training loss.

    At every step, each has made the same share of its whole fall as training loss, to within a fifth. The effect is 1
    less the greatest gap that lasts for three measurements, or to the end.
    """

    def agreement(run: History, name: str) -> float:
        require_trained_tokens(run, name)
        tested = measured(run, name, FEWEST_POINTS).values
        batches = run.curve("train/loss").values  # the loss at step n + 1 is that of the weights after n updates
        training = pd.Series([batches.loc[0.95 * step : step + 1].mean() for step in tested.index], tested.index)
        gap = abs(_progress(tested) - _progress(training.dropna()))
        return float(1 - gap[::-1].rolling(inversions.IN_A_ROW, min_periods=1).min().max())

    def lowest(run: History, names: list[str], so_far: bool = False) -> float:
        effect = min(agreement(run, name) for name in names)
        if not so_far:
            require_step(run)
        return effect

    both = ["validation/loss", "folio/loss"]
    for label, names in {"the lower of the two": both, "validation": both[:1], "FOLIO": both[1:]}.items():
        yield label, _mean(experiment, partial(lowest, names=names), FOLLOWS_ABOVE)
    if any(run.last_step < run.config.train.steps for run in experiment.so_far().runs):
        so_far = partial(lowest, names=both, so_far=True)
        yield "the lower of the two, on the steps so far", _mean(experiment, so_far, FOLLOWS_ABOVE)


def dyck(experiment: Experiment) -> Readings:
    """Training on FOL alone generalises to Dyck languages.

    The final normalised Dyck loss is below that of a uniform guess. The effect is the margin, in nats.
    """

    def margin(run: History, family: str) -> float:
        require_step(run)
        curve = measured(run, f"{family}/normalised_loss")
        if "2+" in family and (run.rows(metric="training_count", symbol="[").value == 0).any():
            raise Untestable("Only round brackets were trained.")
        return curve.baselines.get("uniform", math.nan) - curve.last

    for family, label in _families(experiment):
        yield label, _mean(experiment, partial(margin, family=family))
    for arm in [*_arms_with_source(experiment, "shuffled"), *_arms_with_source(experiment, "dyck")]:
        control = Experiment.of(arm)
        for family in ("dyck-1", "dyck-2+"):
            yield f"control {arm.name}, {FAMILIES[family]}", _mean(control, partial(margin, family=family))


def staircase(experiment: Experiment) -> Readings:
    """Dyck loss falls in several distinct steps.

    In most seeds, raw Dyck loss has two or more falling transitions.
    """

    def holds(run: History, family: str) -> bool:
        return bool(ended(first_transitions(run, f"{family}/loss", 2, FALL)[1]))

    return _shares(experiment, holds)


def early(experiment: Experiment) -> Readings:
    """Two transitions of Dyck loss come in the first tenth of the warm-up.

    In most seeds, raw Dyck loss has two or more transitions by then. For the study, that is step 100. One that is still
    under way does not count, since its middle may yet lie later. A rise counts, so a further reading has falls alone.
    """

    def holds(run: History, family: str, sign: int = EITHER, count_under_way: bool = False) -> bool:
        name = f"{family}/loss"
        found = [transition for transition in transitions_of(run, name, sign) if transition.step <= early_step(run)]
        if sum(count_under_way or not transition.under_way for transition in found) >= 2:
            return True
        if len(found) >= 2:
            raise Untestable("A second transition is still under way where judging ends.")
        require_power(run, name, sign, until=early_step(run))
        return False

    yield from _shares(experiment, holds)
    yield "k = 1, falls alone", _share(experiment, partial(holds, family="dyck-1", sign=FALL))
    lenient = partial(holds, family="dyck-1", count_under_way=True)
    yield "k = 1, counting those under way", _share(experiment, lenient)


def inversion(experiment: Experiment) -> Readings:
    """For a stretch after the early transitions, shallow Dyck costs more than deep Dyck.

    In most seeds, after the first tenth of the warm-up, loss at depths 1 and 2 is above that at the two greatest depths
    by two standard errors, at three measurements in a row. If so, the greatest gap that lasts that long must also be
    above the one after training on shuffled tokens, which teach no nesting. The effect is then that margin, in nats.
    """
    shuffled = [arm for arm in _arms_with_source(experiment, "shuffled") if arm.finished_runs]

    def holds(run: History, sets: inversions.Sets) -> bool:
        inversions.starts(run, sets)
        if not shuffled:
            raise Untestable("There is an inversion, but no arm on shuffled tokens to show that it needs logic.")
        return True

    for family, label in _families(experiment):
        variants = {"merged": ""} if family.endswith("merged") else {"bare": "", "matched": ", length-matched"}
        for variant, ending in variants.items():
            for metric, kind in [("loss", "raw"), ("normalised_loss", "normalised")]:
                sets = inversions.Sets("2+" in family, variant, metric)
                evidence = _share(experiment, partial(holds, sets=sets))
                if evidence.verdict == "supported":
                    evidence = inversions.margin_over(experiment, shuffled[0], sets)
                yield f"{label}, {kind}{ending}", evidence


def late_drop(experiment: Experiment) -> Readings:
    """The last drop in raw Dyck loss vanishes when normalised.

    In most seeds, raw Dyck loss has two or more falls, and over three quarters of the last is gone from the normalised
    loss.
    """

    def holds(run: History, family: str) -> bool:
        require_step(run)
        last = ended(first_transitions(run, f"{family}/loss", 2, FALL)[-1])
        normalised = measured(run, f"{family}/normalised_loss")
        return 1 - (normalised.at(last.end) - normalised.at(last.start)) / last.change > VANISHES_ABOVE

    return _shares(experiment, holds)


def brackets_first(experiment: Experiment) -> Readings:
    """Bracket loss drops in two stages, and before that of ∧ and ∨.

    In most seeds, normalised loss on grouping brackets has two or more falls, and its first comes before the first of
    ∧ and ∨.
    """

    def two_stages(run: History) -> bool:
        return bool(ended(first_transitions(run, BRACKETS, 2, FALL)[1]))

    def before(run: History) -> bool:
        brackets = ended(first_transitions(run, BRACKETS, 1, FALL)[0])
        try:
            connectives = first_transitions(run, CONNECTIVES, 1, FALL)[0]
        except Refuted:  # theirs never drops
            return True
        return not _lies_within(connectives, 0, brackets.step)

    def both(run: History) -> bool:
        return all_hold(lambda: two_stages(run), lambda: before(run))

    for label, holds in {"both parts": both, "two stages": two_stages, "before ∧ and ∨": before}.items():
        yield label, _share(experiment, holds)


def brackets_dyck(experiment: Experiment) -> Readings:
    """The two stages of bracket loss coincide with the first two Dyck transitions.

    In most seeds, the first two falls in bracket loss are each within a factor of 2, in step, of the first two
    falls of raw Dyck loss. The test first counted rises of Dyck loss too, and was changed after that had supported the
    claim in the small replica. It is kept as a further reading.
    """

    def coincide(one: Transition, other: Transition) -> bool:
        if one.under_way:
            one, other = other, one
        return _lies_within(other, ended(one).step / SAME_WITHIN, one.step * SAME_WITHIN)

    def holds(run: History, family: str, sign: int = FALL) -> bool:
        name = f"{family}/loss"
        stages = partial(first_transitions, run, BRACKETS, 2, FALL)

        def is_matched(place: int) -> bool:
            stage = stages()[place]
            latest = None if stage.under_way else min(stage.step * SAME_WITHIN, run.config.train.steps)
            return coincide(stage, first_transitions(run, name, place + 1, sign, until=latest)[place])

        steps = partial(first_transitions, run, name, 2, sign)
        return all_hold(stages, partial(is_matched, 0), partial(is_matched, 1), steps)

    yield from _shares(experiment, holds)
    yield "k = 1, counting rises", _share(experiment, partial(holds, family="dyck-1", sign=EITHER))


def overfit(experiment: Experiment) -> Readings:
    """Loss on held-out rules rises again after the second Dyck transition.

    In most seeds, normalised loss on held-out rules has a rising transition after the second of raw Dyck loss. In a run
    that stops before the end of its schedule, the rise must have ended.
    """

    def rises_at_all(run: History) -> bool:
        return bool(_lasting(run, first_transitions(run, HELD_OUT, 1, RISE)))

    yield from _shares(experiment, lambda run, family: bool(_later_rises(run, family)))
    yield "a rise at any step", _share(experiment, rises_at_all)


def overfit_inversion(experiment: Experiment) -> Readings:
    """The rise of loss on held-out rules begins with the third Dyck transition, and with the inversion of depths.

    In most seeds, the third transition of raw Dyck loss and the start of an inversion both lie between half the step
    at which such a rise starts and twice that of its middle.
    """

    def holds(run: History, family: str) -> bool:
        sets = inversions.Sets("2+" in family, "merged" if "merged" in family else "bare")
        rises = partial(_later_rises, run, family)
        transitions = partial(first_transitions, run, f"{family}/loss", 3)
        starts = partial(inversions.starts, run, sets)
        all_hold(rises, transitions, starts)
        for rise in rises():
            low, high = rise.start / SAME_WITHIN, rise.step * SAME_WITHIN
            if any(low <= start <= high for start in starts()) and _lies_within(transitions()[2], low, high):
                return True
        ended(rises()[-1])
        require_step(run)
        return False

    return _shares(experiment, holds)


def _onset(run: History, metric: str) -> float | None:
    """Return the step at which a circuit appears. One that shows only as a run stops early is untestable."""
    if run.config.model.layers < 2:
        raise Untestable("The model has only one layer.")
    measured(run, f"circuits/{metric}", FEWEST_POINTS)
    first = onset(run, metric)
    if first != onset(run, metric, end_counts=False):
        require_step(run)
    return first


def copying(experiment: Experiment) -> Readings:
    """OV copying appears early, mostly in layer 0.

    In most seeds, a head's OV positivity passes both 0.5 and every untrained head's within the warm-up, and over half
    of the heads that first do so are in layer 0.
    """

    def holds(run: History, metric: str) -> bool:
        first, warmup = _onset(run, metric), run.config.train.warmup
        if first is None:
            require_step(run, warmup)
            raise Refuted("no head has come to copy.")
        steps = measured(run, f"circuits/{metric}").values.index
        before, after = max(steps[steps <= first]), min(steps[steps > first], default=first)
        if before < warmup / SAME_WITHIN and after > warmup:
            raise Untestable("The circuits have too few points late in the warm-up to tell if it came by then.")
        if first > warmup:
            raise Refuted("copying appears only after the warm-up.")
        heads = heads_with(run, metric)
        heads = heads[heads.step >= first]
        return bool((heads[heads.step == heads.step.min()].layer == 0).mean() > 0.5)

    for label, metric in [("all tokens", "ov_positivity"), ("trained tokens", "ov_positivity_trained")]:
        yield label, _share(experiment, partial(holds, metric=metric))


def prefix(experiment: Experiment) -> Readings:
    """Prefix matching and QK positivity come later than OV copying, in deeper layers.

    In most seeds, prefix matching passes 0.2 and QK positivity 0.5, and both every untrained head's, after OV copying
    appears, and the highest head of each ends in the deeper half of the layers.
    """

    def later_and_deeper(run: History, metric: str) -> bool:
        copies, appears = _onset(run, "ov_positivity"), _onset(run, metric)
        require_step(run)
        if copies is None:
            raise Refuted("no head has come to copy.")
        if appears is None:
            label = run.declarations["circuits"].metrics[metric].label
            raise Refuted(f"no head's {label} passes its threshold.")
        top_layer = heads_with(run, metric).sort_values(["step", "value"]).layer.iloc[-1]
        return bool(appears > copies and top_layer >= run.config.model.layers / 2)

    def both(run: History) -> bool:
        return all_hold(*(partial(later_and_deeper, run, metric) for metric in ("prefix_matching", "qk_positivity")))

    yield "both", _share(experiment, both)
    for label, metric in [("prefix matching", "prefix_matching"), ("QK positivity", "qk_positivity")]:
        yield label, _share(experiment, partial(later_and_deeper, metric=metric))


def priming(experiment: Experiment) -> Readings:
    """Priming on prose leaves Dyck loss higher.

    Raw Dyck loss at the end is higher in the primed arm than in the main one. The effect is the gap, in nats.
    """
    arms = [arm for arm in _arms_with_source(experiment, "prose") if arm.first.info.origin]
    if not arms or experiment.so_far().runs[0].info.origin:
        yield "k = 1, equal FOL tokens", untestable("There is no primed arm beside a plain one.")
        return
    primed, plain = arms[0].first, experiment.so_far().runs[0]

    def loss(run: History, family: str, counts_priming: bool) -> float:
        skipped = 0 if counts_priming else primed.info.origin
        last_shared = min(plain.last_step, primed.last_step - skipped)
        step = last_shared + (0 if counts_priming else run.info.origin)
        require_step(run)
        return measured(run, f"{family}/loss").at(step)

    for family, label in _families(experiment):
        for kind, counts_priming in [("equal FOL tokens", False), ("equal steps", True)]:
            value = on_sound_steps(partial(loss, family=family, counts_priming=counts_priming))
            yield f"{label}, {kind}", experiment.difference(value, arms[0].name)


CLAIMS = [
    follows,
    dyck,
    staircase,
    early,
    inversion,
    late_drop,
    brackets_first,
    brackets_dyck,
    overfit,
    overfit_inversion,
    copying,
    prefix,
    priming,
]
