"""Figures of what the prover judges: conclusions, completions, minimal pairs and nesting."""

from collections.abc import Iterator
from itertools import compress

from folscope.analysis.arms import Arm
from folscope.report.figure import (
    Figure,
    Heat,
    Lines,
    grid,
    labels,
    level,
    line,
    main_set,
    named_line,
    transition_steps,
)

_EDITS = ("add ¬", "remove ¬", "∧ to ∨", "∨ to ∧", "other name")


def skills(arm: Arm) -> Figure:
    copying = f"{main_set(arm)}/name_loss/repeated_predicate"
    names = {
        "repeated predicates": copying,
        "repeated constants": f"{main_set(arm)}/name_loss/repeated_constant",
        "new predicates": f"{main_set(arm)}/name_loss/first_predicate",
    }
    accuracies = {"trained rules": "conclusions/accuracy", "held-out rules": "conclusions-held-out/accuracy"}

    def panel(title: str, curves: dict[str, str], unit: str) -> Lines:
        lines = {label: named_line(arm, name) for label, name in curves.items()}
        return Lines(title, lines, transitions=transition_steps(arm, next(iter(curves.values()))), unit=unit)

    panels = [
        panel("copying names", names, "loss (nats a name)"),
        panel("drawing conclusions", accuracies, "share in the rule's form"),
    ]
    if not any(panels):
        return Figure("skills", "", "", [])
    heads = arm.first.rows(probe="circuits", metric="prefix_matching").sort_values(["step", "value"]).tail(1)
    at_the_end = "".join(f" (at the end, {one.layer}.{one.head})" for one in heads.itertuples() if len(arm.runs) == 1)
    panels.insert(
        1, panel("an induction head", {f"top head{at_the_end}": "circuits/prefix_matching"}, "prefix matching")
    )
    captions = [
        "A new predicate cannot be foreseen, so the gap to repeated ones is copying.",
        "An induction head attends to what followed an earlier copy of the present token.",
        "Here a conclusion counts only in the form of its rule, or of a trained rule with the same left side. "
        "Other valid ones count as wrong.",
    ]
    return Figure("skills", "Copying, induction and conclusions", " ".join(compress(captions, panels)), panels)


def figures(arm: Arm) -> Iterator[Figure]:
    sets = {"conclusions": "trained rules", "conclusions-held-out": "held-out rules"}
    yield Figure(
        "conclusions-by-rule",
        "Conclusions by rule",
        "A row turns light when the model's conclusions have that rule's form. The held-out rules come last.",
        [Heat("accuracy", grid(arm, "rule", probe="conclusions", set=list(sets), rule=...), (0, 1), diverging=False)],
        "accuracy",
    )
    yield _contrasts(arm)
    yield _nesting(arm)
    yield from _pairs(arm)
    yield _generation(arm)


def _contrasts(arm: Arm) -> Figure:
    panels = []
    for name, title in {
        "contrasts": "contrasts, trained rules",
        "contrasts-held-out": "contrasts, held-out rules",
    }.items():
        edits = sorted(labels(arm, "symbol", probe="contrasts", set=name))
        lines = {edit: named_line(arm, f"{name}/accuracy/{edit}") for edit in edits}
        panels.append(Lines(title, lines, {"chance": 0.5}))
    caption = "Two valid statements swap conclusions, so a model that ignores the premises scores a half."
    return Figure("contrasts", "Contrasts", caption, panels, "accuracy")


def _nesting(arm: Arm) -> Figure:
    cells = grid(arm, "symbol", probe="nesting", metric="accuracy_by_length", symbol=...)
    cells = cells.set_axis(cells.index.astype(str)).sort_index().rename_axis("brackets open, and length")
    return Figure(
        "nesting",
        "Closing brackets",
        "Whether the model closes exactly as many brackets as are open. "
        f"Training never closes more than {level(arm, metric='trained_depth'):.0f} at once.",
        [Heat("accuracy", cells, (0, 1), diverging=False)],
        "accuracy",
    )


def _pairs(arm: Arm) -> Iterator[Figure]:
    sets = {"pairs": "trained rules", "pairs-held-out": "held-out rules"}
    panels = []
    for name, title in sets.items():
        lines = {"all": line(arm, set=name, metric="accuracy")}
        lines |= {edit: line(arm, set=name, metric="accuracy", symbol=edit) for edit in _EDITS}
        panels.append(Lines(title, lines, {"chance": 0.5, "trigram": level(arm, set=name, metric="trigram_accuracy")}))
    yield Figure(
        "pairs",
        "Minimal pairs",
        "How often a valid statement is more probable than its twin with one invalidating edit. Each kind of edit "
        "can be won by a surface cue, such as length, but then its opposite is lost.",
        panels,
        "accuracy",
    )
    of_model = grid(arm, "rule", set=list(sets), metric="accuracy", rule=...)
    of_trigram = grid(arm, "rule", set=list(sets), metric="trigram_accuracy", rule=...)
    yield Figure(
        "pairs-by-rule",
        "Minimal pairs by rule",
        "The held-out rules come last. Edits are balanced over a set, not within a rule, so read each row beside "
        "the trigram model's.",
        [Heat("model", of_model, (0, 1)), Heat("trigram", of_trigram.reindex(of_model.index), (0, 1))],
        "accuracy",
    )


def _generation(arm: Arm) -> Figure:
    metrics = {"parses": "parses", "valid": "is valid", "valid_and_new": "is valid, and no mere repeat"}
    sets = {"by-rule": "trained rules", "held-out": "held-out rules", "statements": "your statements"}
    return Figure(
        "generation",
        "Completions judged by the prover",
        "The model is given the premises or the left side, and writes the rest greedily.",
        [
            Lines(
                title,
                {label: line(arm, probe="generation", set=name, metric=metric) for metric, label in metrics.items()},
            )
            for name, title in sets.items()
        ],
        "share of completions",
    )
