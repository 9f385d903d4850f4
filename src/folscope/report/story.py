"""The page's own sentences: what was trained, how the curves moved, and how far the results can be trusted."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm, counter_of
from folscope.analysis.evidence import FEWEST_SEEDS
from folscope.analysis.history import LEARNING_RATE
from folscope.analysis.seeds import all_transitions, in_most_seeds, reported_curves
from folscope.report.comparisons import last_values
from folscope.report.differences import objectives_of
from folscope.report.drawing import first_step_shown
from folscope.report.figure import Lines, named_line, step_text
from folscope.store.run_info import Trained

_MOST_CURVES, _MOST_NOTES = 2, 4


def opening(arm: Arm, corpus: str) -> str:
    """Say what was trained or scored. `corpus` describes the training data."""
    info = arm.first.info
    if not isinstance(info, Trained):
        names = (getattr(run.info, "model", run.name) for run in arm.runs)
        models = ", ".join(dict.fromkeys(Path(name).name if Path(name).is_absolute() else name for name in names))
        if arm.first.folder or not info.notes:
            return f"These are the {'scores of' if arm.first.folder else 'curves from'} {models}."
        seeds = f"These are {seed_count(arm)}: {models}. " if arm.runs[1:] else ""
        return seeds + " ".join(info.notes[:_MOST_NOTES])  # what was read, and what was not
    data = [corpus if name == "corpus" else f'the source "{name}"' for name in info.sources]
    config = info.config.model_dump()
    if objectives_of(arm):
        data.append("its own attempts")
    tokens = arm.first.last_step * (info.tokens_per_step or 0)
    seeds = f", in {seed_count(arm)}" if len(arm.all_runs) > 1 else ""
    start = Path(init).name if (init := config["train"].get("init")) else "scratch"
    return (
        f"{_model(config['model'])} with {info.parameters:,} parameters was trained from {start} "
        f"for {arm.first.last_step:,} steps on {tokens:,} tokens of {' and '.join(data)}{seeds}."
    )


def _model(config: dict[str, Any]) -> str:
    if config.get("factory"):
        return f"The model {config['factory'].rpartition(':')[2]}"
    mixers = dict.fromkeys(mixer.rpartition(":")[2] for mixer in config.get("mixers", ()) if mixer != "...")
    if mixers.keys() <= {"attention"}:
        return f"A {config['layers']}-layer transformer"
    return f"A {config['layers']}-layer model ({', '.join(mixers)})"


def main_changes(arms: Sequence[Arm]) -> Iterator[tuple[str, str]]:
    """Yield a few main curves, losses first, each with where it went and its largest fast changes, however early."""
    main, counter = arms[0], counter_of(arms)
    names = [name for name in reported_curves(main) if not LEARNING_RATE.search(name)]
    for name in sorted(names, key=lambda name: "loss" not in name.lower())[:_MOST_CURVES]:
        curve, values = main.first.curve(name), named_line(main, name).value
        if len(values) < 2:
            continue
        first, last = (f"{values.iloc[end]:.3g} at {counter} {step_text(values.index[end])}" for end in (0, -1))
        changes = {
            transition.mean("change"): f"still under way, since {counter} {step_text(transition.mean('start'))}"
            if transition.under_way
            else f"centred on {counter} {step_text(transition.step)}"
            for transition in in_most_seeds(main, name)
        }
        if early := curve.early_change:
            changes[early.change] = f"by {counter} {step_text(early.step)}, too early to be dated as a transition"
        words = f"It goes from {first} to {last}."
        largest_first = sorted(changes, key=abs, reverse=True)
        for rank, change in zip(("largest", "next largest"), largest_first, strict=False):
            kind = "fall" if change < 0 else "rise"
            words += f" Its {rank} fast change is a {kind} of {abs(change):.3g}, {changes[change]}."
        if (shown := first_step_shown(Lines("", {name: values.to_frame()}))) > values.index[0]:
            words += f" The figure starts at {counter} {step_text(shown)}."
        yield name, f"{words} {last_values(arms, name)}" if arms[1:] else words


def trust_in(main: Arm, tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    """Answer "Can I trust this?" with the seeds, other causes, and what the detector could have missed."""
    run, seeds = main.first, len(main.all_runs)
    if seeds >= FEWEST_SEEDS:
        rows = tables["transitions"]
        rows = rows[rows.arm == main.name] if len(rows) else pd.DataFrame(columns=["seeds_with_it", "label"])
        labels = rows.label[rows.seeds_with_it > seeds / 2]
        where = f", in {' and '.join(labels.unique())}" if 0 < labels.nunique() <= _MOST_CURVES else ""
        yield f"Most of the {seeds} seeds share {_counted(len(labels), 'transition')}{where}."
        yield f"The table has {len(rows) - len(labels)} more, found in at most half of the seeds."
    else:
        yield f"These results come from only {'one seed' if seeds == 1 else 'two seeds'}."
        if run.is_trained:
            yield f"To check that they replicate, use folscope sweep CONFIG --set seeds={FEWEST_SEEDS}."
        else:
            yield f"To check that they replicate, give folscope report the logs of {FEWEST_SEEDS} or more seeds."
    remarks = [" ".join(transition.remarks) for transition in all_transitions(main) if transition.in_most]
    if near_events := sum("coincides" in remark for remark in remarks):
        count = _counted(near_events, "transition")
        yield f"A change of learning rate or data may explain {count}, as the table remarks."
    elif remarks and not run.is_trained and not run.events:
        yield "No learning-rate change is recorded here. Check the schedule, since a change can cause a transition."
    if run.info.origin:
        yield f"The first stage, up to step {run.info.origin:,}, was not searched for transitions."
    if len(curves := tables["sensitivity"]):
        if blind := int((curves.smallest_step > curves["range"] / 5).sum()):
            yield f"In {blind} of the {len(curves)} main curves, the detector could miss a jump of 20% of the range."
        else:
            yield "In every main curve, the detector has 90% power for a jump of 20% of its range."


def seed_count(arm: Arm) -> str:
    """Count an arm's seeds, as in "3 seeds", or "3 of 5 seeds" if the others stopped short."""
    return f"{len(arm.runs)} of {len(arm.all_runs)} seeds" if arm.stopped else _counted(len(arm.runs), "seed")


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"
