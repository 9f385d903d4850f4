"""The study's thirteen claims, each with its test. The first reading of a claim gives its verdict.

Only round brackets are trained, so the first reading is on Dyck-1, where the claims have their best chance.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import Evidence, untestable
from folscope.analysis.history import History
from folscope.analysis.seeds import SAME_WITHIN
from folscope.analysis.verdicts import Experiment
from folscope.detector.phases import Transition
from folscope.errors import Untestable
from folscope.report.onsets import heads_with, onset
from folscope.study import inversion as inversions
from folscope.study.standing import (
    FEWEST_POINTS,
    early_step,
    falls_of,
    measured,
    on_sound_steps,
    require_no_further_fall,
    require_power,
    require_step,
    require_trained_tokens,
    transitions_of,
)

FOLLOWS_ABOVE = 0.8
VANISHES_ABOVE = 0.75
BRACKETS, CONNECTIVES = "validation/normalised_loss/brackets", "validation/normalised_loss/connectives"
HELD_OUT = "held-out/normalised_loss"
FAMILIES = {"dyck-1": "k = 1", "dyck-2+": "k > 1", "dyck-1-merged": "k = 1, merged", "dyck-2+-merged": "k > 1, merged"}
Readings = Iterator[tuple[str, Evidence]]


def _families(experiment: Experiment) -> Iterator[tuple[str, str]]:
    for family, label in FAMILIES.items():
        if family == "dyck-1" or any(run.get(f"{family}/loss") for run in experiment.runs):
            yield family, label


def _shares(experiment: Experiment, holds: Callable[..., bool]) -> Readings:
    for family, label in _families(experiment):
        yield label, experiment.share(on_sound_steps(partial(holds, family=family)))


def _arm_of_kind(experiment: Experiment, kind: str) -> list[Arm]:
    """The arms that differ from the main one only in training on a source of this kind."""
    main = Arm("main", experiment.runs)
    about_sources = ("sources.", "train.stages", "train.steps", "train.priming_steps")
    return [
        arm
        for arm in (experiment.controls if experiment.runs else ())
        if all(key.startswith(about_sources) for key in arm.changes(main))
        and any(key.endswith(".kind") and value == kind for key, value in arm.changes(main).items())
    ]


def _two_transitions(run: History, family: str) -> list[Transition]:
    transitions = transitions_of(run, f"{family}/loss")
    if len(transitions) < 2:
        raise Untestable("It rests on two transitions in Dyck loss, which were not found.")
    return transitions


def _later_rises(run: History, family: str) -> list[Transition]:
    second = _two_transitions(run, family)[1]
    return [rise for rise in transitions_of(run, HELD_OUT) if rise.change > 0 and rise.step > second.step]


def _coincide(one: float, other: float) -> bool:
    return abs(math.log(one / other)) <= math.log(SAME_WITHIN)


def follows(experiment: Experiment) -> Readings:
    """Validation loss and loss on FOLIO follow training loss.

    The correlation of each with training loss, over the measured steps, is above 0.8.
    """

    def correlation(run: History, name: str) -> float:
        require_trained_tokens(run, name)
        tested = measured(run, name, FEWEST_POINTS).values
        training = run.curve("train/loss").values  # the loss at step n + 1 is that of the weights after n updates
        return float(np.corrcoef(tested, [training.loc[0.95 * step : step + 1].mean() for step in tested.index])[0, 1])

    def lowest(run: History, names: list[str]) -> float:
        return min(correlation(run, name) for name in names)

    readings = {"validation": ["validation/loss"], "FOLIO": ["folio/loss"]}
    for label, names in ({"the lower of the two": ["validation/loss", "folio/loss"]} | readings).items():
        yield label, experiment.mean(on_sound_steps(partial(lowest, names=names)), FOLLOWS_ABOVE)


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
        yield label, experiment.mean(on_sound_steps(partial(margin, family=family)))
    for arm in [*_arm_of_kind(experiment, "shuffled"), *_arm_of_kind(experiment, "dyck")]:
        control = Experiment(arm.finished_runs)
        for family in ("dyck-1", "dyck-2+"):
            yield (
                f"control {arm.name}, {FAMILIES[family]}",
                control.mean(on_sound_steps(partial(margin, family=family))),
            )


def staircase(experiment: Experiment) -> Readings:
    """Dyck loss falls in several distinct steps.

    In most seeds, raw Dyck loss has two or more falling transitions.
    """

    def holds(run: History, family: str) -> bool:
        if len(falls_of(run, f"{family}/loss")) >= 2:
            return True
        require_no_further_fall(run, f"{family}/loss")
        return False

    return _shares(experiment, holds)


def early(experiment: Experiment) -> Readings:
    """Two transitions come in the first tenth of the warm-up.

    In most seeds, raw Dyck loss has two or more transitions by then. For the study, that is step 100. One that is still
    under way does not count, since its middle may yet lie later.
    """

    def holds(run: History, family: str, count_under_way: bool = False) -> bool:
        name = f"{family}/loss"
        found = [transition for transition in transitions_of(run, name) if transition.step <= early_step(run)]
        if sum(count_under_way or not transition.under_way for transition in found) >= 2:
            return True
        if len(found) >= 2:
            raise Untestable("A second transition is still under way where judging ends.")
        require_step(run, early_step(run))
        beginning = run.until(math.ceil(early_step(run)))
        transitions_of(beginning, name)
        require_power(run, name, part=beginning)
        return False

    yield from _shares(experiment, holds)
    lenient = partial(holds, family="dyck-1", count_under_way=True)
    yield "k = 1, counting those under way", experiment.share(on_sound_steps(lenient))


def inversion(experiment: Experiment) -> Readings:
    """For a stretch after those, shallow Dyck costs more than deep Dyck.

    In most seeds, after the first tenth of the warm-up, loss at depths 1 and 2 is above that at the two greatest depths
    by two standard errors, at three measurements in a row. If so, the greatest gap that lasts that long must also be
    above the one after training on shuffled tokens, which teach no nesting. The effect is then that margin, in nats.
    """
    shuffled = [arm for arm in _arm_of_kind(experiment, "shuffled") if arm.finished_runs]

    def holds(run: History, sets: inversions.Sets) -> bool:
        if not inversions.starts(run, sets):
            require_step(run)
            inversions.require_power(run, sets)
            return False
        if not shuffled:
            raise Untestable("There is an inversion, but no arm on shuffled tokens to show that it needs logic.")
        return True

    for family, label in _families(experiment):
        variants = {"merged": ""} if family.endswith("merged") else {"bare": "", "matched": ", length-matched"}
        for variant, ending in variants.items():
            for metric, kind in [("loss", "raw"), ("normalised_loss", "normalised")]:
                sets = inversions.Sets("2+" in family, variant, metric)
                evidence = experiment.share(on_sound_steps(partial(holds, sets=sets)))
                if evidence.verdict == "supported":
                    evidence = inversions.margin_over(experiment, shuffled[0], sets)
                yield f"{label}, {kind}{ending}", evidence


def late_drop(experiment: Experiment) -> Readings:
    """The last drop in raw Dyck loss vanishes when normalised.

    Over three quarters of the last fall in raw Dyck loss is gone from the normalised loss.
    """

    def gone(run: History, family: str) -> float:
        require_step(run)
        falls = falls_of(run, f"{family}/loss")
        if len(falls) < 2:
            raise Untestable("It rests on a later fall in Dyck loss, which was not found.")
        normalised, last = measured(run, f"{family}/normalised_loss"), falls[-1]
        return 1 - (normalised.at(last.end) - normalised.at(last.start)) / last.change

    for family, label in _families(experiment):
        yield label, experiment.mean(on_sound_steps(partial(gone, family=family)), VANISHES_ABOVE)


def brackets_first(experiment: Experiment) -> Readings:
    """Bracket loss drops in two stages, and before that of ∧ and ∨.

    In most seeds, normalised loss on grouping brackets has two or more falls, and its first comes before the first of
    ∧ and ∨.
    """

    def falls(run: History, name: str, wanted: int) -> list[Transition]:
        if len(falls := falls_of(run, name)) < wanted:
            require_no_further_fall(run, name)
        return falls

    def two_stages(run: History) -> bool:
        return len(falls(run, BRACKETS, 2)) >= 2

    def before(run: History) -> bool:
        brackets, connectives = falls(run, BRACKETS, 1), falls(run, CONNECTIVES, 1)
        return bool(brackets) and (not connectives or brackets[0].step < connectives[0].step)

    yield "both parts", experiment.share(on_sound_steps(lambda run: before(run) and two_stages(run)))
    yield "two stages", experiment.share(on_sound_steps(two_stages))
    yield "before ∧ and ∨", experiment.share(on_sound_steps(before))


def brackets_dyck(experiment: Experiment) -> Readings:
    """Those stages coincide with the first two Dyck transitions.

    In most seeds, the first two falls in bracket loss are each within a factor of 2, in step, of the first two
    transitions of raw Dyck loss.
    """

    def holds(run: History, family: str) -> bool:
        stages, transitions = falls_of(run, BRACKETS), _two_transitions(run, family)
        if len(stages) < 2:
            raise Untestable("It rests on two stages in bracket loss, which were not found.")
        return _coincide(stages[0].step, transitions[0].step) and _coincide(stages[1].step, transitions[1].step)

    return _shares(experiment, holds)


def overfit(experiment: Experiment) -> Readings:
    """Loss on held-out rules rises again after the second transition.

    In most seeds, normalised loss on held-out rules has a rising transition after the second of raw Dyck loss.
    """

    def seen(run: History, rises: list[Transition]) -> bool:
        if not rises:
            require_step(run)
            require_power(run, HELD_OUT)
        return bool(rises)

    def at_any_step(run: History) -> bool:
        return seen(run, [rise for rise in transitions_of(run, HELD_OUT) if rise.change > 0])

    yield from _shares(experiment, lambda run, family: seen(run, _later_rises(run, family)))
    yield "a rise at any step", experiment.share(on_sound_steps(at_any_step))


def overfit_inversion(experiment: Experiment) -> Readings:
    """That rise begins with the third transition and the inversion.

    In most seeds, the third transition of raw Dyck loss and the start of an inversion both lie between half the step
    at which such a rise starts and twice that of its middle.
    """

    def holds(run: History, family: str) -> bool:
        rises, transitions = _later_rises(run, family), transitions_of(run, f"{family}/loss")
        starts = inversions.starts(run, inversions.Sets("2+" in family, "merged" if "merged" in family else "bare"))
        for thing, is_there in [
            ("that rise", rises),
            ("a third transition", transitions[2:]),
            ("an inversion", starts),
        ]:
            if not is_there:
                raise Untestable(f"It rests on {thing}, which was not found.")

        def begins_with(rise: Transition, step: float) -> bool:
            return rise.start / SAME_WITHIN <= step <= rise.step * SAME_WITHIN

        return any(
            begins_with(rise, transitions[2].step) and begins_with(rise, start) for rise in rises for start in starts
        )

    return _shares(experiment, holds)


def _onset(run: History, metric: str) -> float | None:
    if run.config.model.layers < 2:
        raise Untestable("The model has only one layer.")
    steps = measured(run, f"circuits/{metric}", FEWEST_POINTS).values.index
    first = onset(run, metric)
    if first in steps[-2:]:  # it has not been seen to last, unless this is the end of training
        require_step(run)
    return first


def copying(experiment: Experiment) -> Readings:
    """OV copying appears early, mostly in layer 0.

    In most seeds, a head's OV positivity passes both 0.5 and every untrained head's within the warm-up, and over half
    of the heads that first do so are in layer 0.
    """

    def holds(run: History, metric: str) -> bool:
        first, warmup = _onset(run, metric), run.config.train.warmup
        if first is None or first > warmup:
            require_step(run, warmup)
            steps = measured(run, f"circuits/{metric}").values.index
            if first is not None and not any(warmup / SAME_WITHIN < step <= warmup for step in steps):
                raise Untestable("The circuits have too few points late in the warm-up to tell if it came by then.")
            return False
        heads = heads_with(run, metric)
        return bool((heads[heads.step == first].layer == 0).mean() > 0.5)

    for label, metric in [("all tokens", "ov_positivity"), ("trained tokens", "ov_positivity_trained")]:
        yield label, experiment.share(on_sound_steps(partial(holds, metric=metric)))


def prefix(experiment: Experiment) -> Readings:
    """Prefix matching and QK positivity come later, in deeper layers.

    In most seeds, prefix matching passes 0.2 and QK positivity 0.5, and both every untrained head's, after OV copying
    appears, and the highest head of each ends in the deeper half of the layers.
    """

    def later_and_deeper(run: History, metric: str) -> bool:
        copies, appears = _onset(run, "ov_positivity"), _onset(run, metric)
        if copies is None:
            raise Untestable("It rests on OV copying, which did not appear.")
        require_step(run)
        if appears is None:
            raise Untestable(f"No head's {metric} rose, so it has neither a step nor a layer.")
        top_layer = heads_with(run, metric).sort_values(["step", "value"]).layer.iloc[-1]
        return bool(appears > copies and top_layer >= run.config.model.layers / 2)

    def both(run: History) -> bool:
        return later_and_deeper(run, "prefix_matching") and later_and_deeper(run, "qk_positivity")

    yield "both", experiment.share(on_sound_steps(both))
    for label, metric in [("prefix matching", "prefix_matching"), ("QK positivity", "qk_positivity")]:
        yield label, experiment.share(on_sound_steps(partial(later_and_deeper, metric=metric)))


def priming(experiment: Experiment) -> Readings:
    """Priming on prose leaves Dyck loss higher.

    Raw Dyck loss at the end is higher in the primed arm than in the main one. The effect is the gap, in nats.
    """
    arms = [arm for arm in _arm_of_kind(experiment, "prose") if arm.first.info.origin]
    if not arms or experiment.runs[0].info.origin:
        yield "k = 1, equal FOL tokens", untestable("There is no primed arm beside a plain one.")
        return
    primed, plain = arms[0].first, experiment.runs[0]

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
