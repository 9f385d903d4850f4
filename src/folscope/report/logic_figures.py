"""Figures of what the prover judges: minimal pairs and completions."""

from collections.abc import Iterator

from folscope.analysis.arms import Arm
from folscope.report.figure import Figure, Heat, Lines, grid, level, line


def figures(arm: Arm) -> Iterator[Figure]:
    sets = {"pairs": "trained rules", "pairs-held-out": "held-out rules"}
    yield Figure(
        "pairs",
        "Minimal pairs",
        "How often a valid statement is more probable than its twin with one invalidating edit. Each kind of edit "
        "can be won by a surface cue, such as length, but then its opposite is lost.",
        [
            Lines(
                title,
                {"all": line(arm, set=name, metric="accuracy")}
                | {
                    edit: line(arm, set=name, metric="accuracy", symbol=edit)
                    for edit in ("add ¬", "remove ¬", "∧ to ∨", "∨ to ∧", "other name")
                },
                {"chance": 0.5, "trigram": level(arm, set=name, metric="trigram_accuracy")},
            )
            for name, title in sets.items()
        ],
        "accuracy",
    )
    by_rule = [
        grid(arm, "rule", set=list(sets), metric=metric, rule=...) for metric in ("accuracy", "trigram_accuracy")
    ]
    yield Figure(
        "pairs-by-rule",
        "Minimal pairs by rule",
        "The held-out rules come last. Edits are balanced over a set, not within a rule, so read each row beside "
        "the trigram model's.",
        [Heat("model", by_rule[0], (0, 1)), Heat("trigram", by_rule[1].reindex(by_rule[0].index), (0, 1))],
        "accuracy",
    )
    metrics = {"parses": "parses", "valid": "is valid", "valid_and_new": "is valid, and no mere repeat"}
    yield Figure(
        "generation",
        "Completions judged by the prover",
        "The model is given the premises or the left side, and writes the rest greedily.",
        [
            Lines(
                title,
                {label: line(arm, probe="generation", set=name, metric=metric) for metric, label in metrics.items()},
            )
            for name, title in {
                "by-rule": "trained rules",
                "held-out": "held-out rules",
                "statements": "your statements",
            }.items()
        ],
        "share of completions",
    )
