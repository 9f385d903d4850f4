"""The three answers of `folscope why`, in words."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from folscope.analysis.curves import Curve
from folscope.analysis.explanations import Explanation, component_name
from folscope.report.figure import bounds
from folscope.store.why_folder import Question, Where, WhyInfo

_LARGE = 0.2  # of the gain
_STANDS_OUT = 1.5  # times its share of the symbols
_MOST_NAMED = 3
_FEW_SYMBOLS = 200
_ROUGH = 0.1  # of the gain
NAME_TERMS = {
    "predicate": "a word for a property, such as Bird in Bird(tweety)",
    "constant": "the name of one thing, such as tweety",
    "repeated names": "predicates and constants alike, where the statement has had them before",
}
_KINDS = {
    "first_predicate": "new predicates",
    "repeated_predicate": "repeated predicates",
    "first_constant": "new constants",
    "repeated_constant": "repeated constants",
    "first_mention": "new names",
    "later_mention": "repeated names",
    "variable": "variables",
    "arg(": "( after a predicate",
    "arg)": ") after its arguments",
    "arg,": ", between arguments",
    "rest": "spaces",
}


class Answers(NamedTuple):
    """The findings of `why` in words: the transition, what changed, where, from which data, and in short."""

    transition: str
    what: str
    where: str
    data: str
    in_short: str


def answers(curve: Curve, info: WhyInfo, found: Explanation) -> Answers:
    assert info.where is not None
    change, *details = _transition(curve, info.question, info.where)
    where = _where(found) + _carried(info.where, found) + _missing_intervals(info.where, found)
    return Answers(
        " ".join([change, *details]), _what(found), where, _data(info, found), f"{change} {_in_short(found)}"
    )


def kind_name(kind: str) -> str:
    """Return the everyday name of a kind of symbol."""
    return _KINDS.get(kind, kind)


def interval(low: float, high: float) -> str:
    return bounds(low, high, "+,.0f")


def _transition(curve: Curve, question: Question, where: Where) -> Iterator[str]:
    """Yield the change, and each caveat. Its values come from a replay, at steps the run may not have measured."""
    unit = f" {curve.unit}" if curve.unit not in ("", "share", "score") else ""
    yield (
        f"From step {question.before:,} to {question.after:,}, {curve.label} goes from {where.before:.3g} to "
        f"{where.after:.3g}{unit}."
    )
    yield f"It passes {question.level:.3g} at about step {question.step:,.0f}."
    rough = _ROUGH * abs(where.after - where.before)
    if not question.detected:
        yield "The detector finds no sudden step in it, so the middle of its whole change is timed."
    if (where.before - question.level) * (where.after - question.level) > 0:
        yield "The curve is noisy: those two values lie on one side of that level, so the heads' shares are rough."
    for step, value in [(question.before, where.before), (question.after, where.after)]:
        if abs(curve.at(step) - value) > rough:
            yield f"That {value:.3g} was measured anew; the run's own curve is near {curve.at(step):.3g} there."
    if curve.errors is not None and (error := curve.errors.loc[question.before : question.after].max()) > rough:
        yield f"A point's standard error is up to {error:.2g}, so the heads' shares are rough."


def _in_short(found: Explanation) -> str:
    groups, parts = found.groups, found.parts
    effects = {"later": "brings it forward", "earlier": "holds it back"}  # by the verdict on leaving a group out
    moved = groups[groups.verdict != "unclear"].head(_MOST_NAMED).itertuples()
    of_data = [f"training on {row.group} {effects[str(row.verdict)]}" for row in moved]
    tried = "One group of data was" if len(groups) == 1 else f"{len(groups)} groups of data were"
    of_parts = f"{parts.part.iloc[0]} matters most" if _has_leader(parts) else "no one part clearly matters most"
    return f"In the model, {of_parts}. {tried} tried: {' and '.join(of_data) or 'no clear effect was found'}."


def _has_leader(parts: pd.DataFrame) -> bool:
    """Tell whether the first part's interval lies above all the others."""
    return len(parts) > 1 and bool(parts.lost_when_put_back_low.iloc[0] > parts.lost_when_put_back_high.iloc[1:].max())


def _what(found: Explanation) -> str:
    kinds = found.kinds
    named = kinds[kinds.counted].head(_MOST_NAMED).itertuples()
    changes = [
        f"{kind_name(str(row.kind))} goes from {row.before:.2f} to {row.after:.2f} nats "
        f"({row.share:.0%} of the change in all loss)"
        for row in named
    ]
    sentence = f"Loss on {'; on '.join(changes)}."
    if (symbols := int(kinds["count"][kinds.counted].sum())) < _FEW_SYMBOLS:
        sentence += f" That rests on only {symbols} symbols."
    if len(found.rules) > 1:
        top = found.rules.iloc[0]
        of_symbols = top["count"] / found.rules["count"].sum()
        if top.share > _STANDS_OUT * of_symbols:
            sentence += f" Among rules, {top.rule} leads with {top.share:.0%}, from {of_symbols:.0%} of the symbols."
    return sentence


def _where(found: Explanation) -> str:
    parts = found.parts
    if parts.lost_when_put_back.isna().all():
        return "The curve has the same value on both sides, so there is no gain to place."
    large = parts[parts.lost_when_put_back >= _LARGE].head(_MOST_NAMED + 1)
    if large.empty:
        finding = f"no head or MLP loses {_LARGE:.0%} of the gain when it is put back as it was before"
        if (highest := parts.lost_when_put_back_high.max()) >= _LARGE:
            return f"As measured, {finding}, but the 95% intervals reach {highest:.0%}."
        return f"It is spread out: {finding}."
    listed = [f"{row.part} loses {_share(row, 'lost_when_put_back')}" for row in large.itertuples()]
    return f"Undoing what one part learned in those steps loses some of the gain: {'; '.join(listed)}."


def _share(row: Any, column: str) -> str:
    """Format a part's share of the gain, with its interval if it has one."""
    share, low, high = (getattr(row, column + end) for end in ("", "_low", "_high"))
    if math.isnan(low):
        return f"{share:.0%}"
    return f"{share:.0%} (95% interval: {low:z.0%} to {high:z.0%})"


def _missing_intervals(where: Where, found: Explanation) -> str:
    if found.parts.lost_when_put_back_low.notna().any() or found.parts.lost_when_put_back.isna().all():
        return ""
    if where.has_errors:
        return " The gain itself is within its error, so these shares are unreliable: their intervals are unbounded."
    return " These shares have no intervals, since no standard errors were recorded with them."


def _carried(where: Where, found: Explanation) -> str:
    """Say what linear probes read from the heads that matter most, if the task has labels."""
    labels = {component_name(part): part.carries for part in where.parts if part.carries is not None}
    parts = found.parts[found.parts.part.isin(labels)]
    sentences = []
    for row in parts.nlargest(_MOST_NAMED, "lost_when_knocked_out").dropna(subset="lost_when_knocked_out").itertuples():
        clearest = sorted(labels[str(row.part)].items(), key=lambda item: item[1][1] - item[1][0])[:_MOST_NAMED]
        read = [f"{label} ({accuracy:.0%}; best control {control:.0%})" for label, (accuracy, control) in clearest]
        sentences.append(
            f" Knocking out {row.part} loses {_share(row, 'lost_when_knocked_out')}, and a linear probe reads from it "
            f"{', '.join(read) or 'no label beyond its controls'}."
        )
    return "".join(sentences)


def _data(info: WhyInfo, found: Explanation) -> str:
    groups = found.groups
    sentences = [_moved(row) for row in groups[groups.verdict != "unclear"].itertuples()]
    unclear = groups[groups.verdict == "unclear"]
    sentences += [_sometimes_absent(row) for row in unclear[unclear.never > 0].itertuples()]
    unclear = unclear[unclear.never == 0]
    if len(unclear) == 1:
        row = unclear.iloc[0]
        moved = f"{row.delay:+,.0f} steps (95% interval: {interval(row.low, row.high)})"
        sentences.append(f"Leaving out {row.group} makes no clear difference. The delay is {moved}.")
    elif len(unclear):
        names = " or ".join(unclear.group) if len(unclear) <= _MOST_NAMED else f"any of {len(unclear)} groups"
        span = interval(unclear.low.min(), unclear.high.max())
        sentences.append(
            f"Leaving out {names} does not clearly move it: the 95% intervals span delays of {span} steps."
        )
    if len(groups) == 1:
        sentences.append("No other group of data was tried.")
    if groups.never_in_placebo.any():
        sentences.append(
            f"Some placebos had not arrived by step {info.question.until:,}. Ask again with a later --until."
        )
    if diverged := int(found.trials.diverged.sum()):
        sentences.append(f"{diverged} of the branches diverged, and count as not having arrived.")
    return " ".join(sentences)


def _sometimes_absent(row: Any) -> str:
    return (
        f"Without {row.group}, it did not come in {row.never} of {row.orders} orders, so the delay is not known "
        f"(95% interval: {interval(row.low, row.high)})."
    )


def _moved(row: Any) -> str:
    at_least = "at least " if row.never or row.never_in_placebo else ""
    never = f" In {row.never} of {row.orders} orders it did not come." if row.never else ""
    return (
        f"Without the data {row.group}, it comes {at_least}{abs(row.delay):,.0f} steps {row.verdict} "
        f"(95% interval of the delay: {interval(row.low, row.high)}).{never}"
    )
