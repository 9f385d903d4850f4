"""The top of the page: what was trained on what, and what was learned in which order."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched, by_seed
from folscope.config.sections import dotted
from folscope.probes.declared import CIRCUITS
from folscope.report.copying_story import COPYING, copying_transition
from folscope.report.findings import (
    conclusion_shares,
    held_out_in_words,
    last_value,
    notable_transitions,
    reported_curves,
    seed_count,
    whole_set_label,
)
from folscope.store.run_info import Trained

_ONE_EVENT = 1.6  # a factor in step
_MOST_EVENTS, _MOST_CURVES = 3, 2
_MOST_ARMS, _MOST_SETTINGS = 3, 3
_LAST_POINTS = 3


def opening(arm: Arm) -> str:
    info = arm.first.info
    if not isinstance(info, Trained):
        names = (getattr(run.info, "model", run.name) for run in arm.runs)
        models = ", ".join(dict.fromkeys(Path(name).name if Path(name).is_absolute() else name for name in names))
        return f"These are the {'scores of' if arm.first.folder else 'curves from'} {models}."
    config = dotted(info.config.model_dump())
    others = [name for name in info.sources if name != "corpus"]
    language = "in controlled English" if config.get("corpus.notation") == "english" else "of first-order logic"
    data = [f"proved statements {language}"] if "corpus" in info.sources else []
    data += [f'the source "{name}"' for name in others]
    tokens = arm.first.last_step * (info.tokens_per_step or 0)
    seeds = f", in {seed_count(arm)}" if len(arm.all_runs) > 1 else ""
    return (
        f"A {config['model.layers']}-layer transformer with {info.parameters:,} parameters was trained from scratch "
        f"for {arm.first.last_step:,} steps on {tokens:,} tokens of {' and '.join(data)}{seeds}."
    )


def story(arm: Arm) -> list[str]:
    """The largest events in order, and then what it can and cannot do."""
    all_events = list(events(arm))
    by_weight = sorted(all_events, key=lambda event: (-len(_skills(arm, event)), -len(event)))
    sentences = [_told(arm, event) for event in all_events if event in by_weight[:_MOST_EVENTS]]
    if not sentences:
        curves = [curve for name in reported_curves(arm) for curve in arm.curves(name)]
        if all(curve.transitions is None for curve in curves):
            sentences = ["Too few steps were measured to find transitions."]
        else:
            sentences = [f"No transition was found{' in most seeds' * (len(arm.runs) > 1)}."]
            if early := next((curve for curve in curves if curve.early_change), None):
                sentences.append(f"But {early.label} changes from its first points on, too early to be placed.")
    if shares := conclusion_shares(arm):
        sentences.append(
            " ".join([f"At step {arm.first.last_step:,}, {shares.in_words}.", *held_out_in_words(arm, shares)])
        )
    elif (loss := last_value(arm, "validation/loss")) is not None:
        sentences.append(f"Validation loss ends at {loss:.2f} nats a token.")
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
    factor = f"{row.ratio:.2f} times the step{' so far' * bool(row.under_way)}"
    return f"the transition in {row.label} comes {row.verdict} ({factor})"


def events(arm: Arm) -> Iterator[list[Matched]]:
    """Transitions of different curves at about one step."""
    event: list[Matched] = []
    origin = arm.first.info.origin
    for transition in notable_transitions(arm):
        repeats = any(other.curve.name == transition.curve.name for other in event)
        if event and (repeats or transition.step - origin > _ONE_EVENT * (event[0].step - origin)):
            yield event
            event = []
        event.append(transition)
    if event:
        yield event


def _skills(arm: Arm, event: list[Matched]) -> list[tuple[Matched, str]]:
    """A skill is named only where the records show it, and not for any fall in a loss."""
    moves = {transition.curve.name: transition for transition in event}
    skills = []
    fall, rise = moves.get(COPYING), moves.get("circuits/prefix_matching")
    if fall and sum(copying_transition(run) in fall.members for run in arm.runs) > len(arm.runs) / 2:
        skills.append((fall, "the model starts to copy predicates"))
    if rise and rise.mean("change") > 0 and rise.mean("level") + rise.mean("change") / 2 > CIRCUITS["prefix_matching"]:
        skills.append((rise, "an induction head forms"))
    for name, rules in [
        ("conclusions/accuracy", whole_set_label(arm)),
        ("conclusions-held-out/accuracy", "held-out rules"),
    ]:
        if name in moves and moves[name].mean("change") > 0:
            skills.append((moves[name], f"it gets better at drawing the conclusions of {rules}"))
    return skills


def _told(arm: Arm, event: list[Matched]) -> str:
    skills = _skills(arm, event)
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
    return words + " but later goes back" * _is_undone(arm, transition)


def _is_undone(arm: Arm, transition: Matched) -> bool:
    """Whether most seeds that have it end on its earlier side. A median keeps one spike from deciding."""
    curves = by_seed(arm, transition.curve.name)
    undone = []
    for seed, member in transition.by_seed.items():
        last_values = curves[seed].values.loc[member.end :].tail(_LAST_POINTS)
        undone.append((last_values.median() - member.level) * member.change < 0)
    return bool(sum(undone) > len(undone) / 2)
