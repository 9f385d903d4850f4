"""The answer to "Can I trust this?": seeds, other causes, other arms, and what could have been missed."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import FEWEST_SEEDS
from folscope.analysis.findings import all_transitions
from folscope.report.story import counted, when

_NAMED = 2


def trust_in(arms: Sequence[Arm], tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    main = arms[0]
    seeds = len(main.all_runs)
    if seeds >= FEWEST_SEEDS:
        rows = tables["transitions"]
        with_it = rows.seeds_with_it[rows.arm == main.name] if len(rows) else pd.Series(dtype=int)
        shared, rare = int((with_it > seeds / 2).sum()), int((with_it <= seeds / 2).sum())
        yield f"Most of the {seeds} seeds share {counted(shared, 'transition')}."
        yield f"The table has {rare} more, found in at most half of the seeds."
    else:
        yield f"These results come from only {'one seed' if seeds == 1 else 'two seeds'}."
        if main.first.is_trained:
            yield f"To check that they replicate, use folscope sweep CONFIG --set seeds={FEWEST_SEEDS}."
        else:
            yield f"To check that they replicate, give folscope report the logs of {FEWEST_SEEDS} or more seeds."
    yield from _other_causes(main)
    if len(controls := tables["controls"]):
        yield from _against_other_arms(controls)
    if origin := main.first.info.origin:
        yield f"The first stage, up to step {origin:,}, was not searched for transitions."
    if len(seen := tables["sensitivity"]):
        blind = int((seen.smallest_step > seen["range"] / 5).sum())
        if blind:
            yield f"In {blind} of the {len(seen)} main curves, the detector could miss a jump of 20% of the range."
        else:
            yield "In every main curve, the detector has 90% power for a jump of 20% of its range."


def _other_causes(arm: Arm) -> Iterator[str]:
    """Of every transition that most seeds have, however small."""
    transitions = [transition for transition in all_transitions(arm) if transition.in_most]
    near_events = [one for one in transitions if any("coincides" in remark for remark in one.remarks)]
    if near_events:
        named = ", and ".join(f"that of {one.curve.label} {when(one)}" for one in near_events[:_NAMED])
        count = counted(len(near_events), "transition")
        link = ", such as" if near_events[_NAMED:] else ":"
        yield f"A change of learning rate or data may explain {count}{link} {named}."
    elif transitions and not arm.first.is_trained and not arm.first.events:
        yield "No learning-rate change is recorded here. Check the schedule, since a change can cause a transition."


def _against_other_arms(controls: pd.DataFrame) -> Iterator[str]:
    for arm, rows in controls.groupby("arm", sort=False):
        counts = rows.verdict.value_counts()
        if set(counts.index) == {"unclear"}:
            yield f"The comparison with {arm} is inconclusive."
        else:
            listed = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
            yield f"In {arm}, the main transitions are: {listed}."
