"""The study's thirteen claims, each with its test. The first reading of a claim gives its verdict.

Only round brackets are trained, so the first reading is on Dyck-1, where the claims have their best chance.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.curves import Run
from folscope.analysis.evidence import Evidence, of_difference, of_mean, of_share
from folscope.analysis.phases import Transition
from folscope.analysis.seeds import SAME_WITHIN, heads_with, onset

FAMILIES = {"dyck-1": "k = 1", "dyck-2+": "k > 1", "dyck-1-merged": "k = 1, merged", "dyck-2+-merged": "k > 1, merged"}
FOLLOWS_ABOVE = 0.8
VANISHES_ABOVE = 0.75
EARLY_SHARE = 0.1  # of the warm-up
FEWEST_EARLY_POINTS = 8
BRACKETS, CONNECTIVES = "validation/normalised_loss/brackets", "validation/normalised_loss/connectives"
Readings = Iterator[tuple[str, Evidence]]


@dataclass(frozen=True)
class Experiment:
    """The finished runs of the main arm, and the other arms."""

    runs: list[Run]
    controls: Sequence[Arm] = ()

    def families(self) -> Iterator[tuple[str, str]]:
        for family, label in FAMILIES.items():
            if family == "dyck-1" or any(f"{family}/loss" in run.curves for run in self.runs):
                yield family, label

    def shares(self, test: Callable[[Run, str], bool | None]) -> Readings:
        for family, label in self.families():
            yield label, of_share(test(run, family) for run in self.runs)


def _falls(run: Run, curve: str) -> list[Transition] | None:
    found = run.transitions(curve)
    return None if found is None else [t for t in found if t.change < 0]


def _rises(run: Run) -> list[Transition] | None:
    found = run.transitions("held-out/normalised_loss")
    return None if found is None else [t for t in found if t.change > 0]


def _early(run: Run) -> float:
    return EARLY_SHARE * run.setting("train", "warmup")


def _coincide(one: float, other: float) -> bool:
    return abs(math.log(one / other)) <= math.log(SAME_WITHIN)


def _at(curve: pd.Series, step: float) -> float:
    return float(np.interp(math.log1p(step), np.log1p(curve.index.to_numpy(float)), curve))


def follows(experiment: Experiment) -> Readings:
    """The correlation of each with training loss, over the measured steps, is above 0.8."""

    def correlation(run: Run, name: str) -> float:
        if len(curve := run.curves.get(f"{name}/loss", pd.Series())) < 8:
            return math.nan
        training = run.curves["train/loss"]  # the loss at step n + 1 is that of the weights after n updates
        return float(np.corrcoef(curve, [training.loc[0.95 * step : step + 1].mean() for step in curve.index])[0, 1])

    for label, names in [
        ("the lower of the two", ["validation", "folio"]),
        ("validation", ["validation"]),
        ("FOLIO", ["folio"]),
    ]:
        yield (
            label,
            of_mean((np.min([correlation(run, name) for name in names]) for run in experiment.runs), FOLLOWS_ABOVE),
        )


def dyck(experiment: Experiment) -> Readings:
    """The final normalised Dyck loss is below that of a uniform guess. The effect is the margin, in nats."""

    def margin(run: Run, family: str) -> float | None:
        uniform = run.rows(metric="uniform_normalised_loss", set=run.dyck_sets(family)).value
        curve = run.curves.get(f"{family}/normalised_loss")
        return None if curve is None or not run.finished else uniform.mean() - curve.iloc[-1]

    for family, label in experiment.families():
        yield label, of_mean((margin(run, family) for run in experiment.runs), 0)
    for arm in experiment.controls:
        kinds = {value for key, value in arm.settings.items() if key.endswith(".kind")}
        for family in ("dyck-1", "dyck-2+") if kinds & {"dyck", "shuffled"} else ():
            yield f"control {arm.name}, {FAMILIES[family]}", of_mean((margin(run, family) for run in arm.runs), 0)


def staircase(experiment: Experiment) -> Readings:
    """In most seeds, raw Dyck loss has two or more falling transitions."""
    return experiment.shares(lambda run, family: None if (f := _falls(run, f"{family}/loss")) is None else len(f) >= 2)


def early(experiment: Experiment) -> Readings:
    """In most seeds, raw Dyck loss has two or more transitions in the first tenth of the warm-up."""

    def test(run: Run, family: str) -> bool | None:
        found = run.transitions(f"{family}/loss")
        if found is None or (run.curves[f"{family}/loss"].index <= _early(run)).sum() < FEWEST_EARLY_POINTS:
            return None
        return sum(t.step <= _early(run) for t in found) >= 2

    return experiment.shares(test)


def _inversion_starts(run: Run, family: str, metric: str, ending: str = "") -> list[int] | None:
    sets = {name + ending: int(name.split("-")[2]) for name in run.dyck_sets(family)}
    deepest = max(sets.values(), default=0)
    sides = []
    for depths in ((1, 2), (deepest - 1, deepest)):
        own = run.rows(set=[name for name, depth in sets.items() if depth in depths], metric=metric)
        steps = own[own.step > _early(run)].assign(variance=own.stderr**2).groupby("step")
        sides.append((steps.value.mean(), steps.variance.mean() / steps.size()))
    (shallow, one), (deep, other) = sides
    if deepest < 4 or len(shallow) < 3:
        return None
    inverted = (shallow - deep > 2 * np.sqrt(one + other)).to_numpy()
    starts = (at for at in range(len(inverted) - 2) if inverted[at : at + 3].all() and not (at and inverted[at - 1]))
    return [shallow.index[at] for at in starts]


def inversion(experiment: Experiment) -> Readings:
    """In most seeds, after the first tenth of the warm-up, loss at depths 1 and 2 is above that at the two
    greatest depths by two standard errors, at three measurements in a row."""
    for family, label in experiment.families():
        for ending in ("", "-matched")[: 1 if "merged" in family else 2]:
            for metric, kind in [("loss", "raw"), ("normalised_loss", "normalised")]:
                starts = (_inversion_starts(run, family, metric, ending) for run in experiment.runs)
                yield (
                    f"{label}, {kind}{', length-matched' * bool(ending)}",
                    of_share(s if s is None else bool(s) for s in starts),
                )


def late_drop(experiment: Experiment) -> Readings:
    """Over three quarters of the last fall in raw Dyck loss is gone from the normalised loss. A seed whose only
    fall is its first says nothing, and most seeds must say something."""

    def gone(run: Run, family: str) -> float | None:
        falls = _falls(run, f"{family}/loss") or []
        if len(falls) < 2:
            return None
        normalised, last = run.curves[f"{family}/normalised_loss"], falls[-1]
        return 1 - (_at(normalised, last.end) - _at(normalised, last.start)) / last.change

    for family, label in experiment.families():
        found = of_mean((gone(run, family) for run in experiment.runs), VANISHES_ABOVE)
        yield label, found if found.seeds > len(experiment.runs) / 2 else found._replace(low=math.nan, high=math.nan)


def brackets_first(experiment: Experiment) -> Readings:
    """In most seeds, normalised loss on grouping brackets has two or more falls, and its first comes before the
    first of ∧ and ∨."""
    pairs = [(_falls(run, BRACKETS), _falls(run, CONNECTIVES)) for run in experiment.runs]
    halves = [
        (len(b) >= 2, bool(b) and (not c or b[0].step < c[0].step)) for b, c in pairs if b is not None and c is not None
    ]
    yield "both parts", of_share(map(all, halves))
    yield "two stages", of_share(stages for stages, _ in halves)
    yield "before ∧ and ∨", of_share(before for _, before in halves)


def brackets_dyck(experiment: Experiment) -> Readings:
    """In most seeds, the first two falls in bracket loss are each within a factor of 2, in step, of the first two
    transitions of raw Dyck loss."""

    def test(run: Run, family: str) -> bool | None:
        stages, found = _falls(run, BRACKETS), run.transitions(f"{family}/loss")
        if stages is None or found is None:
            return None
        return min(len(stages), len(found)) >= 2 and all(_coincide(stages[n].step, found[n].step) for n in (0, 1))

    return experiment.shares(test)


def overfit(experiment: Experiment) -> Readings:
    """In most seeds, normalised loss on held-out rules has a rising transition after the second of raw Dyck loss."""

    def test(run: Run, family: str) -> bool | None:
        rises, found = _rises(run), run.transitions(f"{family}/loss")
        if rises is None or found is None:
            return None
        return len(found) >= 2 and any(rise.step > found[1].step for rise in rises)

    yield from experiment.shares(test)
    yield (
        "a rise at any step",
        of_share(None if (rises := _rises(run)) is None else bool(rises) for run in experiment.runs),
    )


def overfit_inversion(experiment: Experiment) -> Readings:
    """In most seeds, the third transition of raw Dyck loss and the start of an inversion both lie between half the
    step at which such a rise starts and twice that of its middle."""

    def test(run: Run, family: str) -> bool | None:
        rises, found, starts = _rises(run), run.transitions(f"{family}/loss"), _inversion_starts(run, family, "loss")
        if rises is None or found is None or starts is None:
            return None
        return len(found) >= 3 and any(
            all(rise.start / SAME_WITHIN <= step <= rise.step * SAME_WITHIN for step in (found[2].step, start))
            for rise in rises
            for start in starts
        )

    return experiment.shares(test)


def copying(experiment: Experiment) -> Readings:
    """In most seeds, a head's OV positivity passes both 0.5 and the untrained band within the warm-up, and over
    half of the heads that first do so are in layer 0."""

    def test(run: Run, metric: str) -> bool | None:
        if len(run.curves.get(f"circuits/{metric}", ())) < 8 or run.setting("model", "layers") < 2:
            return None
        first, heads = onset(run, metric), heads_with(run, metric)
        return (
            first is not None
            and first <= run.setting("train", "warmup")
            and bool((heads[heads.step == first].layer == 0).mean() > 0.5)
        )

    yield "all tokens", of_share(test(run, "ov_positivity") for run in experiment.runs)
    yield "trained tokens", of_share(test(run, "ov_positivity_trained") for run in experiment.runs)


def prefix(experiment: Experiment) -> Readings:
    """In most seeds, prefix matching passes 0.2 and QK positivity 0.5, and both the untrained band, after OV
    copying appears, and the highest head of each ends in the deeper half of the layers."""

    def test(run: Run, metrics: list[str]) -> bool | None:
        if any(len(run.curves.get(f"circuits/{metric}", ())) < 8 for metric in metrics):
            return None
        copies, layers = onset(run, "ov_positivity") or math.inf, run.setting("model", "layers")
        return all(
            (onset(run, metric) or 0) > copies
            and heads_with(run, metric).sort_values(["step", "value"]).layer.iloc[-1] >= layers / 2
            for metric in metrics
        )

    both = {"prefix matching": "prefix_matching", "QK positivity": "qk_positivity"}
    yield "both", of_share(test(run, list(both.values())) for run in experiment.runs)
    for label, metric in both.items():
        yield label, of_share(test(run, [metric]) for run in experiment.runs)


def priming(experiment: Experiment) -> Readings:
    """Raw Dyck loss at the end is higher in the primed arm than in the main one. The effect is the gap, in nats."""
    main = Arm("main", experiment.runs)
    about_priming = ("train.steps", "train.prose", "train.priming_steps", "train.stages", "sources.")
    arms = (
        arm for arm in experiment.controls if experiment.runs and arm.runs[0].priming and not experiment.runs[0].priming
    )
    primed = next((arm.runs for arm in arms if all(key.startswith(about_priming) for key in arm.changes(main))), [])

    def losses(runs: list[Run], curve: str, step: int, after_priming: bool) -> list[float]:
        steps = [(run, step + run.priming * after_priming) for run in runs if curve in run.curves]
        return [_at(run.curves[curve], own) for run, own in steps if run.last_step >= own]

    for family, label in experiment.families():
        for kind, after in [("equal FOL tokens", True), ("equal steps", False)]:
            step = min(
                (run.last_step - run.priming * after for run in experiment.runs + primed if run.finished), default=0
            )
            yield (
                f"{label}, {kind}",
                of_difference(*(losses(runs, f"{family}/loss", step, after) for runs in (primed, experiment.runs))),
            )
