"""The top of the page: what was trained on what, and how the arms differ."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import FEWEST_SEEDS
from folscope.analysis.seeds import Matched, all_transitions
from folscope.store.run_info import Trained

_MOST_ARMS, _MOST_SETTINGS, _MOST_SHIFTS = 3, 3, 3


def opening(arm: Arm, corpus: str) -> str:
    info = arm.first.info
    if not isinstance(info, Trained):
        names = (getattr(run.info, "model", run.name) for run in arm.runs)
        models = ", ".join(dict.fromkeys(Path(name).name if Path(name).is_absolute() else name for name in names))
        return f"These are the {'scores of' if arm.first.folder else 'curves from'} {models}."
    data = [corpus if name == "corpus" else f'the source "{name}"' for name in info.sources]
    tokens = arm.first.last_step * (info.tokens_per_step or 0)
    seeds = f", in {seed_count(arm)}" if len(arm.all_runs) > 1 else ""
    return (
        f"A {info.config.model.layers}-layer transformer with {info.parameters:,} parameters was trained from scratch "
        f"for {arm.first.last_step:,} steps on {tokens:,} tokens of {' and '.join(data)}{seeds}."
    )


def other_arms(arms: Sequence[Arm], controls: pd.DataFrame) -> Iterator[str]:
    """How each differs from the main arm, and which transitions that clearly moves."""
    main = arms[0]
    for arm in arms[1 : 1 + _MOST_ARMS] if main.first.is_trained else ():
        changes = {key: value for key, value in arm.changes(main).items() if isinstance(value, int | float | str)}
        if 0 < len(changes) <= _MOST_SETTINGS:
            listed = (_setting(key, value, main) for key, value in changes.items())
            yield f"The arm {arm.name} sets {', '.join(listed)}."
        rows = controls[controls.arm == arm.name] if len(controls) else controls
        if len(rows):
            moves = [_shifted(row) for row in rows.itertuples() if row.verdict in ("earlier", "later", "absent")]
            yield f"In {arm.name}, {'; '.join(moves[:_MOST_SHIFTS]) or 'no transition shifts significantly'}."
            if unclear := int((rows.verdict == "unclear").sum()):
                yield f"For {unclear} of the {len(rows)} main transitions, the comparison is inconclusive."


def _setting(key: str, value: Any, main: Arm) -> str:
    replaced = main.settings.get(key)
    return f"{key} = {value}" if replaced is None else f"{key} = {value} instead of {replaced}"


def _shifted(row: Any) -> str:
    if row.verdict == "absent":
        return f"the transition in {row.label} is absent"
    factor = f"{row.ratio:.2f} times the step{' so far' if row.under_way else ''}"
    return f"the transition in {row.label} comes {row.verdict} ({factor})"


def when(transition: Matched) -> str:
    """One that is still under way has no middle yet, so its start is given."""
    if transition.under_way:
        return f"from about step {transition.mean('start'):,.0f}"
    return f"around step {transition.step:,.0f}"


def seed_count(arm: Arm) -> str:
    """As in "3 seeds", or "3 of 5 seeds" if the others stopped short."""
    return f"{len(arm.runs)} of {len(arm.all_runs)} seeds" if arm.stopped else counted(len(arm.runs), "seed")


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"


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
