"""The tables of conclusions and rules."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.shares import CountedShare, last_share
from folscope.report.chapters import Cell, Table
from folscope.report.rule_names import RuleName, title_of
from folscope.report.why_answers import kind_name
from folscope.study.conclusions import HELD_OUT, TRAINED, correct_metric, shares_by_rule, whole_set_label

SIGNS = (
    "¬ is not, ∧ and, ∨ or, ⊕ one but not both, ⊙ both or neither, → if-then, ↔ is equivalent to, ⊨ therefore, "
    "∀ for all, and ∃ there is."
)
MISTAKES = {
    "trivial": "valid, but only a repeat of what was given",
    "wrong name": "a name that was not given, or the wrong one of those that were",
    "wrong logic": "well formed, but it does not follow",
    "malformed": "not a formula",
    "too long": "the statement does not fit in the model's context, or the answer does not end",
}
_INTERVALS = "Each percentage is followed by its count and its 90% CI"


def _of_shares(name: str, title: str, caption: str, rows: Mapping[str, Mapping[str, CountedShare]]) -> Iterator[Table]:
    columns = list(dict.fromkeys(column for shares in rows.values() for column in shares))
    cells = [[label, *(shares.get(column, "") for column in columns)] for label, shares in rows.items() if shares]
    frame = pd.DataFrame(
        {"label": label, "kind": kind} | share._asdict() for label in rows for kind, share in rows[label].items()
    )
    if cells:
        yield Table(name, title, caption, ["Measured on", *map(str.capitalize, columns)], cells, frame)


def kinds_of_completion(arm: Arm) -> Iterator[Table]:
    rows, metric = {}, correct_metric(arm)
    for name, about in arm.first.sets.items():
        if about.family == "conclusions" or name == "statements":
            curves = {"correct": f"{name}/{metric}"} | arm.first.parts(f"{name}/share", "symbol")
            label = about.label.replace(TRAINED, whole_set_label(arm))
            rows[label] = {kind: share for kind, curve in curves.items() if (share := last_share(arm, curve))}
    caption = (
        "The model is given the premises or the left side, and writes the rest. A prover judges it. Correct means the "
        f"test statement's own conclusion (exact), or another valid one. {_INTERVALS}. For held-out rules, the "
        "interval counts each rule as one trial. "
    ) + " ".join(f"{kind.capitalize()}: {meaning}." for kind, meaning in MISTAKES.items())
    return _of_shares("completions", "", caption, rows)


def held_out_rules(arm: Arm, titles: Mapping[str, str]) -> Iterator[Table]:
    rows: dict[str, dict[str, CountedShare]] = {}
    for metric in dict.fromkeys([correct_metric(arm), "accuracy", "exact_match"]):
        for rule, share in shares_by_rule(arm, f"{HELD_OUT}/{metric}").items():
            rows.setdefault(titles.get(rule, rule), {})["correct" if metric == correct_metric(arm) else "exact"] = share
    title, caption = "Conclusions of each held-out rule", f"{_INTERVALS}, which is for that rule alone."
    return _of_shares("held-out-rules", title, caption, rows)


def learning_order(arm: Arm, order: pd.DataFrame, titles: Mapping[str, str], known: Mapping[str, RuleName]) -> Table:
    """Each rule with its form, and then each symbol and circuit."""
    is_rule = order.kind.str.endswith("rule")
    steps = {row["name"]: _step(row, len(arm.runs)) for row in order[is_rule].to_dict("records")}
    accuracies = shares_by_rule(arm, "conclusions/accuracy") | shares_by_rule(arm, f"{HELD_OUT}/accuracy")
    rows: list[list[Cell]] = [
        [title, known[code].form if code in known else "", steps.get(code, ""), accuracies.get(code, "")]
        for code, title in titles.items()
    ]
    for row in order[~is_rule].to_dict("records"):
        rows.append([f"{row['kind']}: {kind_name(row['name']).replace('_', ' ')}", "", _step(row, len(arm.runs)), ""])
    names = [known[code].name for code in titles if code in known]
    listed = {code for name in names if "+" in name for code in name.split()[-1].split("+")}
    parts = ", ".join(title_of(code, known) for code in known if code in listed)
    caption = (
        "A rule is learned where its accuracy passes 50%, a symbol where its loss is half-way to its lowest, and a "
        "circuit where the top head passes its threshold. A rule's step comes with "
        f"{'the range over seeds' if arm.runs[1:] else 'a 90% CI'}. {SIGNS}"
    )
    if parts:
        caption += f" A combined rule joins the rules that its name lists: {parts}."
    title = "Each rule, symbol and circuit, and when it was learned"
    header = ["Rule, symbol or circuit", "Form", "Learned at step", "Final accuracy"]
    return Table("order", title, caption, header, rows, order, folded=True)


def _step(row: Mapping[Any, Any], seeds: int) -> str:
    if not row["seeds"]:
        return "not learned"
    text = f"{row['step']:,.0f}"
    if row["kind"].endswith("rule"):
        text += f" ({row['low']:,.0f} " + ("or later)" if math.isinf(row["high"]) else f"to {row['high']:,.0f})")
    return f"{text}, in {row['seeds']} of {seeds} seeds" if row["seeds"] < seeds else text
