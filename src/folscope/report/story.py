"""The top of the page: what was trained on what, and how the arms differ."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched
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
