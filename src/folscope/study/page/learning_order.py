"""The chapter on the order in which rules, symbols and circuits were learned."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.arrivals import half_way
from folscope.analysis.shares import learning_step
from folscope.report.chapters import Cell, Chapter, RuleName, Table, title_of
from folscope.report.why_answers import kind_name
from folscope.study.claims.onsets import onset
from folscope.study.page.conclusions import HELD_OUT, TRAINED, Conclusions

SIGNS = (
    "¬ is not, ∧ and, ∨ or, ⊕ one but not both, ⊙ both or neither, → if-then, ↔ is equivalent to, ⊨ therefore, "
    "∀ for all, and ∃ there is."
)


def chapter(shares: Conclusions, titles: Mapping[str, str], known: Mapping[str, RuleName]) -> Chapter:
    """Answer "Which rules, and when?". `titles` has the rules to list."""
    order = learning_steps(shares.arm)
    tables = [_table(shares, order, titles, known)] if titles or len(order) else []
    figures = ["conclusions-by-rule", "rules", "symbols", "roles"] if tables else []
    answer = list(_answer(shares, order))
    return Chapter("rules-learned", "Which rules, and when?", answer, tables=tables, figures=figures)


def main_set(arm: Arm) -> str:
    """Return the name of the test set whose symbols are shown."""
    return "validation" if "validation" in arm.first.sets else "statements"


def learning_steps(arm: Arm) -> pd.DataFrame:
    """Date each rule by its learning step, each symbol by its half-way step and each circuit by its onset.

    `step` is the median over the seeds that have one, and `seeds` counts those. `low` to `high` is a lone seed's
    90% interval for a rule, and else the range over seeds.
    """
    rows = []
    for run in arm.runs:
        for test_set, kind in [("conclusions", "rule"), (HELD_OUT, "held-out rule")]:
            for rule, name in run.parts(f"{test_set}/accuracy", "rule").items():
                records = run.rows(**run.catalogue[name].labels)
                learned = learning_step(records.set_index("step").value, int(records.n.iloc[0]))
                step = learned.step if learned else None
                rows.append((kind, rule, *(learned if learned and len(arm.runs) == 1 else (step, step, step))))
        losses = run.rows(probe="loss", set=main_set(arm), metric="loss", symbol=...)
        for symbol, records in losses.groupby("symbol", observed=True):
            step = half_way(records.set_index("step").value)
            rows.append(("symbol", symbol, step, step, step))
        for metric, about in run.declarations["circuits"].metrics.items():
            if "threshold" in about.baselines and run.find(f"circuits/{metric}"):
                step = onset(run, metric)
                rows.append(("circuit", metric, step, step, step))
    steps = pd.DataFrame(rows, columns=["kind", "name", "step", "low", "high"])
    steps = steps.astype({"kind": str, "step": float, "low": float, "high": float})
    table = steps.groupby(["kind", "name"]).agg(
        step=("step", "median"), low=("low", "min"), high=("high", "max"), seeds=("step", "count")
    )
    return table.reset_index().sort_values(["kind", "step"])


def _answer(shares: Conclusions, order: pd.DataFrame) -> Iterator[str]:
    seeds = len(shares.arm.runs)
    is_rule, is_shown = order.kind == "rule", ~order["name"].isin(shares.never_shown)
    groups = {
        "rules of the corpus" if shares.seen is None else TRAINED: is_rule & is_shown,
        "that training never showed" + (" some seed" if seeds > 1 else " it"): is_rule & ~is_shown,
        "held-out ones": order.kind == "held-out rule",
    }
    is_learned = order.seeds > seeds / 2
    counts = [f"{is_learned[rows].sum()} of the {rows.sum()} {label}" for label, rows in groups.items() if rows.any()]
    if is_rule.any():
        yield f"{'Most seeds learn' if seeds > 1 else 'It learns'} {', and '.join(counts)}."


def _table(shares: Conclusions, order: pd.DataFrame, titles: Mapping[str, str], known: Mapping[str, RuleName]) -> Table:
    """Tabulate each rule with its form, and then each symbol and circuit."""
    arm = shares.arm
    is_rule = order.kind.str.endswith("rule")
    steps = {row["name"]: _step(row, len(arm.runs)) for row in order[is_rule].to_dict("records")}
    accuracies = shares.by_rule("conclusions/accuracy") | shares.by_rule(f"{HELD_OUT}/accuracy")
    rows: list[list[Cell]] = [
        [title, known[code].form if code in known else "", steps.get(code, ""), accuracies.get(code, "")]
        for code, title in titles.items()
    ]
    by_rule = arm.first.parts("conclusions/accuracy", "rule") | arm.first.parts(f"{HELD_OUT}/accuracy", "rule")
    curves = [by_rule.get(code, "") for code in titles]
    for row in order[~is_rule].to_dict("records"):
        curves.append(f"{main_set(arm)}/loss/{row['name']}" if row["kind"] == "symbol" else f"circuits/{row['name']}")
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
    header = ["Rule, symbol or circuit", "Form", "Learned at step", "Latest accuracy"]
    return Table("order", title, caption, header, rows, order, folded=True, curves=curves)


def _step(row: Mapping[Any, Any], seeds: int) -> str:
    if not row["seeds"]:
        return "not learned"
    text = f"{row['step']:,.0f}"
    if row["kind"].endswith("rule"):
        text += f" ({row['low']:,.0f} " + ("or later)" if math.isinf(row["high"]) else f"to {row['high']:,.0f})")
    return f"{text}, in {row['seeds']} of {seeds} seeds" if row["seeds"] < seeds else text
