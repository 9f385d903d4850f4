"""The reader's questions, each with its answer from the records and the figures that bear on it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched
from folscope.report.copying_story import copying_story
from folscope.report.findings import (
    conclusion_shares,
    counted,
    last_value,
    notable_transitions,
    reported_curves,
)
from folscope.report.rule_names import RuleName, title_of
from folscope.report.story import events, when
from folscope.report.trust import trust_in

_MOST, _SOME = 0.8, 0.3  # shares of conclusions
_NAMED = 3
MISTAKES = {
    "trivial": "valid, but only a repeat of what was given",
    "wrong name": "a name that was not given, or the wrong one of those that were",
    "wrong logic": "well formed, but it does not follow",
    "malformed": "not a formula",
    "too long": "the statement does not fit in the model's context",
}
_UNSEEN = {
    "conclusions-new-names": "with words that it has never seen",
    "conclusions-new-schemas": "on new forms of random statement",
    "conclusions-new-wordings": "in wordings that it has never seen",
    "formulas-conclusions": "on the same statements as formulas",
    "conclusions-folio": "on FOLIO",
}


class Question(NamedTuple):
    """`key` is its anchor on the page. Of its figures, the first that exists is shown, and the others on request."""

    key: str
    text: str
    answer: list[str]
    figures: tuple[str, ...] = ()


def questions(arms: Sequence[Arm], tables: Mapping[str, pd.DataFrame], rules: Mapping[str, RuleName]) -> list[Question]:
    main = arms[0]
    trust = Question("trust", "Can I trust this?", list(trust_in(arms, tables)), ("arms", "transitions", "training"))
    if main.first.folder is None and not main.first.sets:  # another tool's log
        return [Question("changes", "Where do the curves change?", list(_changes(main))), trust]
    return [
        Question("logic", "Did it learn logic?", list(_logic(main)), ("losses", "contrasts", "pairs", "generation")),
        Question(
            "rules",
            "Which rules, and when?",
            list(_rules(tables["order"], len(main.runs), rules)),
            ("conclusions-by-rule", "rules", "pairs-by-rule", "symbols"),
        ),
        Question("mistakes", "Where does it go wrong?", list(_mistakes(main, tables["completions"], rules))),
        Question("heads-at-work", "Which heads do it?", list(_heads(main)), ("heads", "knockouts", "circuits")),
        Question(
            "beyond",
            "Does it generalise?",
            list(_generalisation(main)),
            ("generalisation", "held-out-rules", "nesting", "dyck", "dyck-normalised"),
        ),
        trust,
    ]


def _graded(share: float) -> str:
    return "Yes" if share >= _MOST else "In part" if share >= _SOME else "No"


def _logic(arm: Arm) -> Iterator[str]:
    if shares := conclusion_shares(arm):
        only_trained = shares.trained >= _MOST and (shares.held_out is None or shares.held_out < _MOST)
        yield "Yes, for the rules that it was trained on." if only_trained else f"{_graded(shares.trained)}."
        yield f"Given the premises, {shares.in_words}."
        if (random := last_value(arm, "conclusions-random/correct")) is not None:
            yield f"On random statements, which follow no named rule, it is right in {random:.0%}."
    else:
        yield "Cannot tell: no conclusions were judged. Add the probe generation or completions."
    for name, what in [("contrasts", "contrasts"), ("pairs", "minimal pairs")]:
        trained, held_out = (last_value(arm, f"{name}{ending}/accuracy") for ending in ("", "-held-out"))
        if trained is not None:
            other = "" if held_out is None else f", and {held_out:.0%} on held-out ones"
            yield f"It wins {trained:.0%} of the {what} on trained rules{other}; chance is 50%."
    if curves := arm.curves("validation/loss"):
        trigram = curves[0].baselines.get("trigram")
        baseline = f"; a trigram model has {trigram:.2f}" if trigram else ""
        yield f"Validation loss ends at {last_value(arm, 'validation/loss'):.2f} nats a token{baseline}."


def _rules(order: pd.DataFrame, seeds: int, rules: Mapping[str, RuleName]) -> Iterator[str]:
    order = order.assign(step=order.step.where(order.seeds > seeds / 2))
    trained, held_out = (order[order.kind == kind] for kind in ("rule", "held-out rule"))
    if trained.empty:
        yield "Cannot tell: accuracy was not measured by rule. Add the probe conclusions, and set eval.conclusions."
        return
    learned = trained.dropna(subset="step").sort_values("step")
    of_held_out = f", and {held_out.step.count()} of the {len(held_out)} held-out ones" * bool(len(held_out))
    yield f"It learns {len(learned)} of the {len(trained)} trained rules{of_held_out}{', in most seeds' * (seeds > 1)}."

    def named(rows: pd.DataFrame) -> str:
        steps = ("" if math.isnan(step) else f" at step {step:,.0f}" for step in rows.step)
        return ", ".join(title_of(name, rules) + step for name, step in zip(rows["name"], steps, strict=True))

    if len(learned):
        yield f"The first: {named(learned.head(_NAMED))}."
    if len(learned) > _NAMED:
        yield f"The last: {named(learned.tail(1))}."
    if 0 < len(trained) - len(learned) <= 2 * _NAMED:
        yield f"Not learned: {named(trained[trained.step.isna()])}."


def _mistakes(arm: Arm, completions: pd.DataFrame, rules: Mapping[str, RuleName]) -> Iterator[str]:
    if completions.empty:
        yield "Cannot tell: no completions were kept. Add the probe completions, and set eval.conclusions."
        return
    for row in completions[completions["set"].isin(["conclusions", "conclusions-held-out"])].to_dict("records"):
        usual = max(MISTAKES, key=lambda kind: row.get(kind, 0))
        if row.get(usual, 0):
            yield f'On {row["label"]}, the most usual mistake is "{usual}", in {row[usual]:.0%}: {MISTAKES[usual]}.'
        else:
            yield f"On {row['label']}, it makes no mistake."
    records = pd.concat(
        run.rows(probe="completions", set="conclusions", metric="correct", rule=...) for run in arm.runs
    )
    by_rule = records[records.step == records.step.max()].groupby("rule", observed=True).value.mean()
    worst = by_rule[by_rule < _MOST].nsmallest(_NAMED)
    if len(worst) and by_rule.max() >= _MOST:
        listed = ", ".join(f"{title_of(str(name), rules)} at {share:.0%}" for name, share in worst.items())
        yield f"The trained rules with the fewest correct conclusions: {listed}."


def _heads(arm: Arm) -> Iterator[str]:
    highest = last_value(arm, "circuits/prefix_matching")
    if sentences := list(copying_story(arm.first)):
        yield sentences[0]
        if len(arm.runs) > 1:
            yield f"Heads differ between seeds, and all that is said here is of {arm.first.name}."
        yield from sentences[1:]
        yield "All this is about copying. To find the heads behind another curve, use folscope why."
    elif highest is None:
        yield "Cannot tell: the heads were not measured. Add the probe circuits."
    else:
        heads = arm.first.rows(probe="circuits", metric="prefix_matching")
        top = heads[heads.step == heads.step.max()].nlargest(1, "value").iloc[0]
        yield (
            "Cannot tell: no transition to copying was found."
            if arm.first.is_trained
            else "Cannot tell what each does."
        )
        yield f"Head {top.layer}.{top['head']} is the most like an induction head: prefix matching {top.value:.2f}."
        if len(arm.runs) > 1:
            yield f"Heads differ between seeds, and that is one of {arm.first.name}."


def _generalisation(arm: Arm) -> Iterator[str]:
    shares = conclusion_shares(arm)
    if shares is None or shares.held_out is None:
        yield "Cannot tell: no conclusions of held-out rules were judged."
    elif shares.trained < _SOME:
        yield f"Cannot tell, as it has little to carry over: {shares.in_words}."
    else:
        yield f"{_graded(shares.held_out / shares.trained)}, to rules that it has not seen: {shares.in_words}."
    if too_long := last_value(arm, "conclusions-held-out/share/too long"):
        yield f"Of the held-out statements, {too_long:.0%} do not fit in its context, and count as wrong."
        if too_long < 1 and (correct := last_value(arm, "conclusions-held-out/correct")):
            yield f"It is right in {correct / (1 - too_long):.0%} of those that fit."
    unseen = {what: last_value(arm, f"{name}/correct") for name, what in _UNSEEN.items()}
    if parts := [f"{share:.0%} {what}" for what, share in unseen.items() if share is not None]:
        yield f"It is right in {', and in '.join(parts)}."
    if curves := [curve for curve in arm.curves("dyck-1/normalised_loss") if "uniform" in curve.baselines]:
        loss, guess = last_value(arm, "dyck-1/normalised_loss") or 0, curves[0].baselines["uniform"]
        how = "better" if loss < guess else "worse"
        seeds = "" if len({curve.last < guess for curve in curves}) == 1 else ", though not in every seed"
        figures = f"a normalised loss of {loss:.2f} nats against {guess:.2f}"
        yield f"On Dyck strings it does {how} than a guess{seeds}: {figures}."


def _changes(arm: Arm) -> Iterator[str]:
    found = notable_transitions(arm)
    names = reported_curves(arm)
    moved = {transition.curve.name for transition in found}
    yield f"There is a transition in {len(moved)} of {counted(len(names), 'curve')}."
    if found:
        yield f"{'They come' if found[1:] else 'It comes'} {'; '.join(map(_when_and_where, events(arm)))}."


def _when_and_where(event: list[Matched]) -> str:
    return f"{when(*event)} in {f'{len(event)} curves' if event[1:] else event[0].curve.label}"
