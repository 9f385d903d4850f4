"""A claim is a function of an experiment. The study's and a user's are judged in the same way."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from folscope.analysis import evidence
from folscope.analysis.arms import Arm
from folscope.analysis.evidence import Evidence
from folscope.analysis.history import History
from folscope.errors import InputError, Untestable

T = TypeVar("T")


@dataclass(frozen=True)
class Experiment:
    """What a claim is called with: the finished runs of the main arm, and the other arms.

    A function of one run may return None, or raise `Untestable` with the reason, where that seed says nothing.
    """

    runs: list[History]
    controls: Sequence[Arm] = ()

    def share(self, holds: Callable[[History], bool | None]) -> Evidence:
        """Evidence that something holds in most seeds."""
        outcomes, reason = self._each(holds)
        return evidence.of_share(outcomes)._replace(reason=reason)

    def mean(self, effect: Callable[[History], float | None], above: float = 0.0) -> Evidence:
        """Evidence that an effect's mean over seeds lies above a threshold."""
        effects, reason = self._each(effect)
        known = [float(value) for value in effects if value is not None]
        return evidence.of_mean(known, above)._replace(reason=reason)

    def difference(self, value: Callable[[History], float | None], arm: str) -> Evidence:
        """Evidence that a value is higher in the named arm than in the main one. Equal seeds are paired."""
        arms = {control.name: control for control in self.controls}
        if arm not in arms:
            raise InputError(f'there is no arm "{arm}" beside the main one. There are: {", ".join(arms) or "none"}')
        sides, reasons = [], []
        for side in (Arm(arm, arms[arm].finished_runs), Arm("", self.runs)):
            values, reason = Experiment(side.runs)._each(value)
            sides.append({seed: result for seed, result in zip(side.seeds, values, strict=True) if result is not None})
            reasons.append(reason)
        return evidence.of_difference(*sides)._replace(reason=reasons[0] or reasons[1])  # type: ignore[arg-type]

    def _each(self, function: Callable[[History], T | None]) -> tuple[list[T | None], str]:
        """Each seed's result, and the usual reason unless most seeds have one."""
        results: list[T | None] = []
        reasons: Counter[str] = Counter()
        for run in self.runs:
            try:
                result = function(run)
                if result is None or (isinstance(result, float) and not math.isfinite(result)):
                    raise Untestable("The measurement is absent.")
                results.append(result)
            except Untestable as reason:
                results.append(None)
                reasons[str(reason)] += 1
        if not self.runs:
            return results, "No run has finished."
        return results, reasons.most_common(1)[0][0] if 2 * reasons.total() >= len(self.runs) else ""


# It returns its evidence, or yields several readings with their labels. The first gives the verdict.
Claim = Callable[[Experiment], Evidence | Iterable[tuple[str, Evidence]]]


class Judged(NamedTuple):
    """`statement` is the first paragraph of the claim's docstring, and `test` the rest."""

    name: str
    statement: str
    test: str
    readings: list[tuple[str, Evidence]]

    @property
    def evidence(self) -> Evidence:
        return self.readings[0][1]


def judge(claim: Claim, arms: Sequence[Arm]) -> Judged:
    """A run that has not reached its planned end could still show anything, so it does not count."""
    experiment = Experiment(arms[0].finished_runs, arms[1:])
    try:
        result = claim(experiment)
        readings = (
            [("", result)] if isinstance(result, Evidence) else list(result if isinstance(result, Iterable) else ())
        )
    except Untestable as reason:
        readings = [("", evidence.untestable(str(reason)))]
    if not readings or not all(
        isinstance(reading, tuple) and isinstance(reading[-1], Evidence) for reading in readings
    ):
        raise InputError("it must return what experiment.share, mean or difference gives")
    statement, _, test = (inspect.getdoc(claim) or "").partition("\n\n")
    return Judged(claim.__name__.replace("_", "-"), " ".join(statement.split()), " ".join(test.split()), readings)
