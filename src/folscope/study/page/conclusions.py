"""The chapters on conclusions: how often the model draws a correct one, how it errs, and whether that carries over."""

from collections.abc import Iterator, Mapping

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import last_value
from folscope.analysis.shares import CountedShare, last_share
from folscope.report.chapters import Table
from folscope.store.run_info import Trained

TRAINED, OF_CORPUS = "trained rules", "the corpus's rules"
HELD_OUT = "conclusions-held-out"
_MOST, _SOME = 0.8, 0.3  # the shares of correct conclusions that earn "Yes" and "In part"
_MISTAKES = {
    "trivial": "valid, but only a repeat of what was given",
    "wrong name": "a name that was not given, or the wrong one of those that were",
    "wrong logic": "well formed, but it does not follow",
    "malformed": "not a formula",
    "too long": "the statement does not fit in the model's context, or the answer does not end",
}
_INTERVALS = "Each percentage is followed by its count and its 90% CI"


class Conclusions:
    """An arm's final shares of correct conclusions. A rule counts as trained only if every seed's batches held it."""

    def __init__(self, arm: Arm) -> None:
        self.arm, run = arm, arm.first
        self.seen = _rules_seen(arm)
        own_sets = [name for name, about in run.sets.items() if not about.outside and not about.held_out]
        tested = set(run.rows(set=own_sets, rule=...).rule.unique())
        self.never_shown = set() if self.seen is None else tested - self.seen
        self.whole_set_label = OF_CORPUS if self.seen is None or self.never_shown else TRAINED

        # The oldest records call `correct` what is now `accuracy`, and have something stricter under `accuracy`.
        final = [name for name in ("correct", "accuracy") if _is_final(arm, f"conclusions/{name}")]
        self.metric = final[0] if final else "accuracy"
        self.trained, self.label = self.on_trained_rules(f"conclusions/{self.metric}") if final else (None, TRAINED)
        self.held_out = last_share(arm, f"{HELD_OUT}/{self.metric}")
        self.held_out_exact = last_share(arm, f"{HELD_OUT}/share/exact")

    def on_trained_rules(self, curve: str) -> tuple[CountedShare | None, str]:
        """Return a share over the rules that training showed, or else over the whole test set, and its label."""
        if self.never_shown and (share := last_share(self.arm, curve, self.seen)):
            return share, TRAINED
        return last_share(self.arm, curve), self.whole_set_label

    def by_rule(self, curve: str) -> dict[str, CountedShare]:
        parts = self.arm.first.parts(curve, "rule")
        return {rule: share for rule, part in parts.items() if (share := last_share(self.arm, part))}

    def in_words(self) -> Iterator[str]:
        """Give the shares. Warn if the held-out one counts other conclusions, since it reads as generalisation."""
        words = f"Given the premises, it draws a correct conclusion in {self.trained} of the statements of {self.label}"
        yield f"{words}, and in {self.held_out} of those of held-out rules." if self.held_out else f"{words}."
        if self.held_out and self.held_out_exact and self.held_out_exact.hits < self.held_out.hits:
            yield (
                f"The held-out rule's own conclusion is {self.held_out_exact.hits:,.0f} of those "
                f"{self.held_out.hits:,.0f}. Another valid one is no evidence of generalisation, since a similar "
                "trained rule's answer can happen to be valid."
            )

    def transfer(self) -> str | None:
        """Grade how far the skill carries over to held-out rules, or return None if a lucky rule could decide that."""
        own = self.held_out_exact or self.held_out
        if own is None or self.trained is None or self.trained.share < _SOME:
            return None
        grade = _graded(own.share / self.trained.share)
        return grade if grade == "No" or own.low / self.trained.share >= _SOME else None


def _rules_seen(arm: Arm) -> set[str] | None:
    """Return the rules that every seed's batches have held, or None if that is unknown, as for a scored model."""
    by_run = []
    for run in arm.runs:
        if not isinstance(run.info, Trained) or run.info.first_seen is None:
            return None
        by_run.append({rule for rule, step in run.info.first_seen.items() if step <= run.last_step})
    return set.intersection(*by_run)


def _is_final(arm: Arm, name: str) -> bool:
    curve = arm.first.find(name)
    return curve is not None and arm.first.last_step in curve.values.index


def _graded(share: float) -> str:
    return "Yes" if share >= _MOST else "In part" if share >= _SOME else "No"


def on_logic(shares: Conclusions) -> Iterator[str]:
    """Answer "Did it learn logic?"."""
    if shares.trained:
        grade = _graded(shares.trained.share)
        if grade == "Yes" and shares.label == TRAINED and shares.transfer() != "Yes":
            grade = "Yes, for the rules that it was trained on"
        yield f"{grade}."
        yield from shares.in_words()
    for name, what in [("contrasts", "contrasts"), ("pairs", "minimal pairs")]:
        trained, label = shares.on_trained_rules(f"{name}/accuracy")
        if trained:
            held_out = last_share(shares.arm, f"{name}-held-out/accuracy")
            other = f", and {held_out} on held-out ones" if held_out else ""
            yield f"Forced-choice accuracy on {what} is {trained} on {label}{other}; chance is 50%."


def on_mistakes(shares: Conclusions) -> Iterator[str]:
    """Answer "Where does it go wrong?"."""
    for name, label in [("conclusions", shares.whole_set_label), (HELD_OUT, "held-out rules")]:
        by_kind = {kind: last_share(shares.arm, f"{name}/share/{kind}") for kind in _MISTAKES}
        if made := {kind: share for kind, share in by_kind.items() if share and share.hits}:
            usual = max(made, key=lambda kind: made[kind].share)
            yield f'On {label}, the most common error is "{usual}", in {made[usual]}: {_MISTAKES[usual]}.'
        elif shares.arm.first.find(f"{name}/share"):
            yield f"On {label}, it makes no errors."


def on_generalisation(shares: Conclusions) -> Iterator[str]:
    """Answer "Does it generalise?"."""
    if shares.trained and shares.held_out:
        if grade := shares.transfer():
            yield f"{grade}, to rules that it has not seen."
        elif shares.trained.share < _SOME:
            yield "Cannot tell, since its accuracy on trained rules is too low."
        else:
            yield "Cannot tell from so few held-out rules."
        yield from shares.in_words()
    too_long = last_share(shares.arm, f"{HELD_OUT}/share/too long")
    if too_long and too_long.hits:
        yield f"Of the held-out statements, {too_long} are too long for its context, and count as wrong."
    if curves := [curve for curve in shares.arm.curves("dyck-1/normalised_loss") if "uniform" in curve.baselines]:
        loss, guess = last_value(shares.arm, "dyck-1/normalised_loss"), curves[0].baselines["uniform"]
        seeds = f", and below that in {sum(curve.last < guess for curve in curves)} of {len(curves)} seeds"
        yield f"Normalised Dyck loss is {loss:.2f} nats, against {guess:.2f} by chance{seeds if curves[1:] else ''}."


def table_of_test_sets(shares: Conclusions) -> list[Table]:
    """Tabulate the kinds of completion on each test set of conclusions."""
    arm, rows, linked = shares.arm, {}, {}
    for name, about in arm.first.sets.items():
        if about.family == "conclusions" or name == "statements":
            curves = {"correct": f"{name}/{shares.metric}"} | arm.first.parts(f"{name}/share", "symbol")
            label = about.label.replace(TRAINED, shares.whole_set_label)
            linked[label] = curves["correct"]
            rows[label] = {kind: share for kind, curve in curves.items() if (share := last_share(arm, curve))}
    if shares.never_shown and (share := last_share(arm, f"conclusions/{shares.metric}", shares.never_shown)):
        rows[f"{OF_CORPUS} that training never showed"] = {"correct": share}
    caption = (
        "The model is given the premises or the left side, and writes the rest. A prover judges it. Correct means the "
        f"test statement's own conclusion (exact), or another valid one. {_INTERVALS}. For held-out rules, the "
        "interval counts each rule as one trial. "
    ) + " ".join(f"{kind.capitalize()}: {meaning}." for kind, meaning in _MISTAKES.items())
    return _table("completions", "", caption, rows, linked)


def table_of_held_out_rules(shares: Conclusions, titles: Mapping[str, str]) -> list[Table]:
    rows: dict[str, dict[str, CountedShare]] = {}
    for metric in dict.fromkeys([shares.metric, "accuracy", "exact_match"]):
        for rule, share in shares.by_rule(f"{HELD_OUT}/{metric}").items():
            rows.setdefault(titles.get(rule, rule), {})["correct" if metric == shares.metric else "exact"] = share
    caption = f"{_INTERVALS}, which is for that rule alone."
    curves = shares.arm.first.parts(f"{HELD_OUT}/{shares.metric}", "rule")
    linked = {titles.get(rule, rule): name for rule, name in curves.items()}
    return _table("held-out-rules", "Conclusions of each held-out rule", caption, rows, linked)


def _table(
    name: str, title: str, caption: str, rows: Mapping[str, Mapping[str, CountedShare]], linked: Mapping[str, str]
) -> list[Table]:
    """Return a list with the table of these shares, or an empty one if there are none. `linked` has rows' curves."""
    columns = list(dict.fromkeys(column for shares in rows.values() for column in shares))
    cells = [[label, *(shares.get(column, "") for column in columns)] for label, shares in rows.items() if shares]
    frame = pd.DataFrame(
        {"label": label, "kind": kind} | share._asdict() for label in rows for kind, share in rows[label].items()
    )
    header = ["Measured on", *map(str.capitalize, columns)]
    curves = [linked.get(label, "") for label, shares in rows.items() if shares]
    return [Table(name, title, caption, header, cells, frame, curves=curves)] if cells else []
