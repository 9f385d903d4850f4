"""A claim is a function of an experiment. The study's and a user's are judged in the same way."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from folscope.analysis import evidence
from folscope.analysis.arms import Arm
from folscope.analysis.evidence import Evidence
from folscope.analysis.history import History
from folscope.errors import InputError, Untestable

T = TypeVar("T")


class Refuted(Exception):
    """Raised in a test given to `Experiment.share`: the claim fails in this seed, for the cause that is given."""


@dataclass(frozen=True)
class Experiment:
    """What a claim is called with: the finished runs of the main arm, the other arms, and the main arm's other runs.

    A function of one run may return None, or raise `Untestable` with the reason, if that seed has no result. Nor has a
    run that diverged or is unfinished. All these count against each end of an interval.
    """

    runs: list[History]
    controls: Sequence[Arm] = ()
    unfinished: Sequence[History] = ()

    @classmethod
    def of(cls, arm: Arm, controls: Sequence[Arm] = ()) -> "Experiment":
        finished = arm.finished_runs
        return cls(finished, controls, [run for run in arm.all_runs if run not in finished])

    def so_far(self) -> "Experiment":
        """Return the experiment with its unfinished runs among `runs`, to be judged as far as they go.

        A function of one run must then raise `Untestable` itself, if the run lacks a step that it needs.
        """
        return Experiment([*self.runs, *self.unfinished], self.controls)

    def share(self, holds: Callable[[History], bool | None]) -> Evidence:
        """Evidence that something holds in most seeds."""
        findings: Counter[str] = Counter()

        def outcome(run: History) -> bool | None:
            try:
                return holds(run)
            except Refuted as finding:
                findings[str(finding)] += 1
                return False

        outcomes, reason = self._each(outcome)
        causes = [f"In {count} of {len(outcomes)} seeds, {finding}" for finding, count in findings.most_common()]
        return evidence.of_share(list(outcomes.values()))._replace(reason=reason, finding=" ".join(causes))

    def mean(self, effect: Callable[[History], float | None], above: float = 0.0) -> Evidence:
        """Evidence that an effect's mean over seeds lies above a threshold."""
        effects, reason = self._each(effect)
        numbers = [None if value is None else float(value) for value in effects.values()]
        return evidence.of_mean(numbers, above)._replace(reason=reason)

    def difference(self, value: Callable[[History], float | None], arm: str) -> Evidence:
        """Evidence that a value is higher in the named arm than in the main one. Equal seeds are paired."""
        arms = {control.name: control for control in self.controls}
        if arm not in arms:
            raise InputError(f'there is no arm "{arm}" beside the main one. There are: {", ".join(arms) or "none"}')
        there, reason_there = Experiment.of(arms[arm])._each(value, arm)
        here, reason_here = self._each(value)
        return evidence.of_difference(there, here)._replace(reason=reason_there or reason_here)

    def _each(self, function: Callable[[History], T | None], arm: str = "") -> tuple[dict[Hashable, T | None], str]:
        """Return each seed's result, and the commonest reason for having none unless most seeds have one."""
        results: dict[Hashable, T | None] = {}
        reasons: Counter[str] = Counter()
        for seed, run in Arm(arm, self.runs, list(self.unfinished)).by_seed.items():
            try:
                if run in self.unfinished:
                    raise Untestable("The run diverged, or has not finished.")
                result = function(run)
                if result is None or (isinstance(result, float | np.floating) and not math.isfinite(result)):
                    raise Untestable("The measurement is absent.")
                results[seed] = result
            except Untestable as reason:
                results[seed] = None
                reasons[str(reason)] += 1
        if not self.runs:
            return results, "No run has finished."
        return results, reasons.most_common(1)[0][0] if 2 * reasons.total() >= len(results) else ""


# It returns its evidence, or yields several readings with their labels. The first gives the verdict.
Claim = Callable[[Experiment], Evidence | Iterable[tuple[str, Evidence]]]


class Judged(NamedTuple):
    """A claim with its evidence. `statement` is the first paragraph of its docstring, and `test` the rest."""

    name: str
    statement: str
    test: str
    readings: list[tuple[str, Evidence]]
    curves: tuple[str, ...] = ()  # those that it read

    @property
    def evidence(self) -> Evidence:
        return self.readings[0][1]


def judge(claim: Claim, arms: Sequence[Arm]) -> Judged:
    """Call a claim on an experiment, whose main arm comes first, and collect its readings."""
    experiment = Experiment.of(arms[0], arms[1:])
    arms[0].first.asked_for.clear()
    try:
        result = claim(experiment)
        if isinstance(result, Evidence):
            result = [("", result)]
        readings = list(result) if isinstance(result, Iterable) else []
    except Untestable as reason:
        readings = [("", evidence.untestable(str(reason)))]
    are_evidence = all(isinstance(reading, tuple) and isinstance(reading[-1], Evidence) for reading in readings)
    if not readings or not are_evidence:
        raise InputError("it must return what experiment.share, mean or difference gives")
    statement, _, test = (inspect.getdoc(claim) or "").partition("\n\n")
    name, curves = claim.__name__.replace("_", "-"), tuple(arms[0].first.asked_for)
    return Judged(name, " ".join(statement.split()), " ".join(test.split()), readings, curves)
