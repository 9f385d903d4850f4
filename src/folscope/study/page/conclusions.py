"""How often a model draws correct conclusions, on the rules that it really saw and on the held-out ones."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.shares import CountedShare, last_share
from folscope.report.chapters import Cell, RuleName, Table, title_of
from folscope.report.story import counted
from folscope.report.why_answers import kind_name
from folscope.store.run_info import Trained

TRAINED, OF_CORPUS = "trained rules", "the corpus's rules"
HELD_OUT = "conclusions-held-out"


def rules_seen(arm: Arm) -> set[str] | None:
    """Those that every seed's batches have held so far. None if that is not known, as of a model that was scored."""
    by_run = []
    for run in arm.runs:
        if not isinstance(run.info, Trained) or run.info.first_seen is None:
            return None
        by_run.append({rule for rule, step in run.info.first_seen.items() if step <= run.last_step})
    return set.intersection(*by_run)


def rules_never_shown(arm: Arm) -> set[str]:
    """Those of the corpus's rules that it was tested on, but that training has not come to."""
    seen, run = rules_seen(arm), arm.first
    own_sets = [name for name, about in run.sets.items() if not about.outside and not about.held_out]
    return set() if seen is None else set(run.rows(set=own_sets, rule=...).rule.unique()) - seen


def whole_set_label(arm: Arm) -> str:
    """What to call the rules of a test set that has all that are not held out."""
    return OF_CORPUS if rules_seen(arm) is None or rules_never_shown(arm) else TRAINED


def trained_share(arm: Arm, name: str) -> tuple[CountedShare, str] | None:
    """A share over the rules that it really saw, and what to call them. Failing that, over the whole test set."""
    if rules_never_shown(arm) and (share := last_share(arm, name, rules_seen(arm))):
        return share, TRAINED
    share = last_share(arm, name)
    return (share, whole_set_label(arm)) if share else None


class Conclusions(NamedTuple):
    trained: CountedShare
    label: str  # of the rules that `trained` is over
    held_out: CountedShare | None

    @property
    def in_words(self) -> str:
        held_out = "" if self.held_out is None else f", and in {self.held_out} of those of held-out rules"
        return f"it draws a correct conclusion in {self.trained} of the statements of {self.label}{held_out}"


def correct_metric(arm: Arm) -> str:
    """Earlier releases recorded as `correct` what is now `accuracy`, and as `accuracy` something stricter."""
    curve = arm.first.find("conclusions/correct")
    return "correct" if curve and arm.first.last_step in curve.values.index else "accuracy"


def conclusion_shares(arm: Arm) -> Conclusions | None:
    """At the last step."""
    metric = correct_metric(arm)
    curve = arm.first.find(f"conclusions/{metric}")
    if curve and arm.first.last_step in curve.values.index and (trained := trained_share(arm, curve.name)):
        return Conclusions(*trained, last_share(arm, f"{HELD_OUT}/{metric}"))
    return None


def shares_by_rule(arm: Arm, name: str) -> dict[str, CountedShare]:
    """The last value of a curve of shares, for each rule."""
    return {rule: share for rule, part in arm.first.parts(name, "rule").items() if (share := last_share(arm, part))}


def held_out_in_words(arm: Arm, shares: Conclusions) -> Iterator[str]:
    """What the share on held-out rules is made of, since alone it reads as generalisation."""
    if shares.held_out is None or not shares.held_out.hits:
        return
    hits = f"{shares.held_out.hits:,.0f}"
    if by_rule := shares_by_rule(arm, f"{HELD_OUT}/{correct_metric(arm)}"):
        right = sum(share.hits > 0 for share in by_rule.values())
        yield f"The {hits} on held-out rules come from {right} of the {counted(len(by_rule), 'rule')}."
    exact = last_share(arm, f"{HELD_OUT}/share/exact")
    if exact and exact.hits < shares.held_out.hits:
        expected = f"Only {exact.hits:,.0f} of the {hits} are" if exact.hits else f"None of the {hits} is"
        yield (
            f"{expected} the held-out rule's own conclusion. Another valid one is no evidence of generalisation, "
            "since a similar trained rule's answer can happen to be valid."
        )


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
