"""The top of the page: what was trained on what, and what was learned in which order."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.findings import events, is_reversed_later, notable_transitions, reported_curves
from folscope.analysis.seeds import Matched
from folscope.report.chapters import SkillNamer
from folscope.store.run_info import Trained

_MOST_EVENTS, _MOST_CURVES = 3, 2
_MOST_ARMS, _MOST_SETTINGS = 3, 3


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


def story(arm: Arm, skills: SkillNamer = lambda arm, event: []) -> list[str]:
    """The largest events, in order."""
    all_events = list(events(arm))
    by_weight = sorted(all_events, key=lambda event: (-len(skills(arm, event)), -len(event)))
    sentences = [_told(arm, event, skills(arm, event)) for event in all_events if event in by_weight[:_MOST_EVENTS]]
    if not sentences:
        curves = [curve for name in reported_curves(arm) for curve in arm.curves(name)]
        if all(curve.transitions is None for curve in curves):
            sentences = ["Too few steps were measured to find transitions."]
        else:
            sentences = ["No transition was found in most seeds." if arm.runs[1:] else "No transition was found."]
            if early := next((curve for curve in curves if curve.early_change), None):
                sentences.append(f"But {early.label} changes from its first points on, too early to be placed.")
    return sentences


def other_arms(arms: Sequence[Arm], controls: pd.DataFrame) -> Iterator[str]:
    """How each differs from the main arm, and which transitions that clearly moves."""
    main = arms[0]
    for arm in arms[1 : 1 + _MOST_ARMS] if main.first.is_trained else ():
        changes = {key: value for key, value in arm.changes(main).items() if isinstance(value, int | float | str)}
        if 0 < len(changes) <= _MOST_SETTINGS:
            listed = (f"{key} = {value}, against {main.settings.get(key, 'none')}" for key, value in changes.items())
            yield f"The arm {arm.name} has {'; '.join(listed)}."
        rows = controls[controls.arm == arm.name] if len(controls) else controls
        if len(rows):
            moves = [_shifted(row) for row in rows.itertuples() if row.verdict in ("earlier", "later", "absent")]
            yield f"In {arm.name}, {'; '.join(moves[:_MOST_EVENTS]) or 'no transition clearly moves'}."
            if unclear := int((rows.verdict == "unclear").sum()):
                yield f"For {unclear} of the {len(rows)} main transitions, these runs cannot tell."


def _shifted(row: Any) -> str:
    if row.verdict == "absent":
        return f"the transition in {row.label} is absent"
    factor = f"{row.ratio:.2f} times the step{' so far' if row.under_way else ''}"
    return f"the transition in {row.label} comes {row.verdict} ({factor})"


def changes(arm: Arm) -> Iterator[str]:
    """Of another tool's log."""
    transitions = notable_transitions(arm)
    moved = {transition.curve.name for transition in transitions}
    yield f"There is a transition in {len(moved)} of {counted(len(reported_curves(arm)), 'curve')}."
    if transitions:
        yield f"{'They come' if transitions[1:] else 'It comes'} {'; '.join(map(_when_and_where, events(arm)))}."


def _when_and_where(event: list[Matched]) -> str:
    return f"{when(*event)} in {f'{len(event)} curves' if event[1:] else event[0].curve.label}"


def _told(arm: Arm, event: list[Matched], skills: list[tuple[Matched, str]]) -> str:
    (first, its_words), *others = skills or [(one, _move(arm, one)) for one in event[:_MOST_CURVES]]
    seeds = f", in {len(first.members)} of {first.seeds} seeds" if len(arm.all_runs) > 1 else ""
    more = "".join(f", and {when(other)} {words}" for other, words in others)
    if not skills and len(event) > _MOST_CURVES:
        more += f"; in all, {len(event)} curves change {when(*event)}"
    return f"{when(first).capitalize()}{seeds}, {its_words}{more}."


def when(*transitions: Matched) -> str:
    """One that is still under way has no middle yet, so its start is given."""
    steps = [round(one.mean("start") if one.under_way else one.step) for one in transitions]
    first, last = min(steps), max(steps)
    if any(one.under_way for one in transitions):
        return f"from about step {first:,} to the last"
    return f"around step {first:,}" if first == last else f"between steps {first:,} and {last:,}"


def _move(arm: Arm, transition: Matched) -> str:
    curve, change, size = transition.curve, transition.mean("change"), transition.mean("size")
    unit = "" if curve.unit in ("", "score", "share") else f" {curve.unit}"
    words = f"{curve.label} {'falls' if change < 0 else 'rises'} by {abs(change):.3g}{unit}"
    if 0 < size / change < 0.5:
        words += f" (only {abs(size):.2g} beyond its trend)"
    if is_reversed_later(arm, transition):
        words += " but later goes back"
    return words


def seed_count(arm: Arm) -> str:
    """As in "3 seeds", or "3 of 5 seeds" if the others stopped short."""
    return f"{len(arm.runs)} of {len(arm.all_runs)} seeds" if arm.stopped else counted(len(arm.runs), "seed")


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"
