"""A reader's questions about a run on the study's corpus, each with its answer from the records."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import last_value
from folscope.analysis.shares import last_share
from folscope.report.chapters import Chapter, RuleName
from folscope.study.claims import onsets
from folscope.study.page import conclusions
from folscope.study.page.conclusions import (
    HELD_OUT,
    MISTAKES,
    OF_CORPUS,
    TRAINED,
    conclusion_shares,
    correct_metric,
    held_out_in_words,
    rules_never_shown,
    rules_seen,
    shares_by_rule,
    trained_share,
    whole_set_label,
)
from folscope.study.page.copying import COPYING, copying_story

_MOST, _SOME = 0.8, 0.3  # shares of conclusions
_NAMED = 3
_UNSEEN = {
    "conclusions-new-names": "with words that it has never seen",
    "conclusions-new-schemas": "on new forms of random statement",
    "conclusions-new-wordings": "in wordings that it has never seen",
    "formulas-conclusions": "on the same statements as formulas",
    "conclusions-folio": "on FOLIO",
}


def chapters(arm: Arm, titles: Mapping[str, str], known_rules: Mapping[str, RuleName]) -> Iterator[Chapter]:
    """A question that the records do not answer is left out."""
    kinds = list(conclusions.kinds_of_completion(arm))
    if (answer := list(_logic(arm))) or kinds:
        figures = ("losses", "contrasts", "pairs")
        yield Chapter("logic", "Did it learn logic?", answer, tables=kinds, figures=figures, unfolded=0)
    order = onsets.order(arm)
    if titles or len(order):
        tables = [conclusions.learning_order(arm, order, titles, known_rules)]
        answer, names = list(_rules(arm, order, titles)), ["conclusions-by-rule", "rules", "symbols", "roles"]
        yield Chapter("rules-learned", "Which rules, and when?", answer, tables=tables, figures=names)
    if answer := list(_mistakes(arm, titles)):
        yield Chapter("mistakes", "Where does it go wrong?", answer, details=["completions", "tokens"])
    if answer := list(_heads(arm)):
        names = ["heads", "knockouts", "knockouts-by-head", "circuits"]
        yield Chapter("heads-at-work", "Which heads do it?", answer, figures=names, details=["attention"], unfolded=0)
    if answer := list(_generalisation(arm)):
        tables = list(conclusions.held_out_rules(arm, titles))
        names = ["generalisation", "held-out-rules", "nesting", "dyck", "dyck-normalised"]
        yield Chapter("beyond", "Does it generalise?", answer, tables=tables, figures=names)


def _graded(share: float) -> str:
    return "Yes" if share >= _MOST else "In part" if share >= _SOME else "No"


def _logic(arm: Arm) -> Iterator[str]:
    shares, metric = conclusion_shares(arm), correct_metric(arm)
    if shares:
        only_trained = shares.trained.share >= _MOST and shares.label == TRAINED and _transfer(arm) != "Yes"
        yield "Yes, for the rules that it was trained on." if only_trained else f"{_graded(shares.trained.share)}."
        yield f"Given the premises, {shares.in_words}."
        if rules_never_shown(arm) and (never := last_share(arm, f"conclusions/{metric}", rules_never_shown(arm))):
            yield f"On the corpus's rules that this run never showed it, that is {never}."
        if random := last_share(arm, f"conclusions-random/{metric}"):
            yield f"On random statements, which follow no named rule, it is right in {random}."
    for name, what in [("contrasts", "contrasts"), ("pairs", "minimal pairs")]:
        if trained := trained_share(arm, f"{name}/accuracy"):
            held_out = last_share(arm, f"{name}-held-out/accuracy")
            other = f", and {held_out} on held-out ones" if held_out else ""
            yield f"Forced-choice accuracy on {what} is {trained[0]} on {trained[1]}{other}; chance is 50%."
    if shares and (curves := arm.curves("validation/loss")):
        trigram = curves[0].baselines.get("trigram")
        baseline = f"; a trigram model has {trigram:.2f}" if trigram else ""
        yield f"Validation loss ends at {last_value(arm, 'validation/loss'):.2f} nats per token{baseline}."


def _rules(arm: Arm, order: pd.DataFrame, titles: Mapping[str, str]) -> Iterator[str]:
    seeds = len(arm.runs)
    order = order.assign(step=order.step.where(order.seeds > seeds / 2))
    trained, held_out = (order[order.kind == kind] for kind in ("rule", "held-out rule"))
    if trained.empty:
        return
    is_shown = ~trained["name"].isin(rules_never_shown(arm))
    trained, never_shown = trained[is_shown], trained[~is_shown]
    learned = trained.dropna(subset="step").sort_values("step")
    of_held_out = f", and {held_out.step.count()} of the {len(held_out)} held-out ones" if len(held_out) else ""
    label = "rules of the corpus" if rules_seen(arm) is None else TRAINED
    in_most = ", in most seeds" if seeds > 1 else ""
    yield f"It learns {len(learned)} of the {len(trained)} {label}{of_held_out}{in_most}."
    if len(never_shown):
        to_whom = "at least one seed" if seeds > 1 else "it"
        yield (
            f"Training never showed {to_whom} {len(never_shown)} more of the corpus's rules, "
            f"and it learns {never_shown.step.count()} of those."
        )

    def named(rows: pd.DataFrame) -> str:
        steps = ("" if math.isnan(step) else f" at step {step:,.0f}" for step in rows.step)
        return ", ".join(titles.get(name, name) + step for name, step in zip(rows["name"], steps, strict=True))

    if len(learned):
        yield f"The first: {named(learned.head(_NAMED))}."
    if len(learned) > _NAMED:
        yield f"The last: {named(learned.tail(1))}."
    if 0 < len(trained) - len(learned) <= 2 * _NAMED:
        yield f"Not learned: {named(trained[trained.step.isna()])}."


def _mistakes(arm: Arm, titles: Mapping[str, str]) -> Iterator[str]:
    test_sets = [name for name in ("conclusions", "conclusions-held-out") if arm.first.find(f"{name}/share")]
    if not test_sets:
        return
    for name in test_sets:
        label = whole_set_label(arm) if name == "conclusions" else "held-out rules"
        made = {kind: share for kind in MISTAKES if (share := last_share(arm, f"{name}/share/{kind}")) and share.hits}
        if made:
            usual = max(made, key=lambda kind: made[kind].share)
            yield f'On {label}, the most common error is "{usual}", in {made[usual]}: {MISTAKES[usual]}.'
        else:
            yield f"On {label}, it makes no errors."
    never_shown = rules_never_shown(arm)
    by_rule = shares_by_rule(arm, f"conclusions/{correct_metric(arm)}")
    by_rule = {rule: share for rule, share in by_rule.items() if rule not in never_shown}
    worst = sorted((rule for rule in by_rule if by_rule[rule].share < _MOST), key=lambda rule: by_rule[rule].share)
    if 0 < len(worst) < len(by_rule):
        listed = ", ".join(f"{titles.get(rule, rule)} at {by_rule[rule]}" for rule in worst[:_NAMED])
        label = OF_CORPUS if rules_seen(arm) is None else TRAINED
        yield f"Of {label}, these have the fewest correct conclusions: {listed}."


def _heads(arm: Arm) -> Iterator[str]:
    highest = last_value(arm, "circuits/prefix_matching")
    if sentences := list(copying_story(arm.first)):
        yield sentences[0]
        if len(arm.runs) > 1:
            yield f"Heads differ between seeds, so this describes {arm.first.name} only."
        yield from sentences[1:]
        yield "This concerns copying only. To find the heads behind another curve, use folscope why."
    elif highest is not None:
        heads = arm.first.rows(probe="circuits", metric="prefix_matching")
        top = heads[heads.step == heads.step.max()].nlargest(1, "value").iloc[0]
        if arm.first.is_trained and arm.first.find(COPYING):
            yield "Cannot tell: no transition to copying was found."
        yield f"Head {top.layer}.{top['head']} has the highest prefix matching, {top.value:.2f}."
        if len(arm.runs) > 1:
            yield f"Heads differ between seeds, so this describes {arm.first.name} only."


def _transfer(arm: Arm) -> str | None:
    """How far the skill carries over to held-out rules. A lucky rule or two must not make the answer.

    A conclusion that is merely valid may be a trained rule's, so only the held-out rule's own counts here.
    """
    shares = conclusion_shares(arm)
    if shares is None or shares.held_out is None or shares.trained.share < _SOME:
        return None
    own = last_share(arm, f"{HELD_OUT}/share/exact") or shares.held_out
    grade = _graded(own.share / shares.trained.share)
    return grade if grade == "No" or own.low / shares.trained.share >= _SOME else None


def _generalisation(arm: Arm) -> Iterator[str]:
    shares = conclusion_shares(arm)
    if shares and shares.held_out:
        if grade := _transfer(arm):
            yield f"{grade}, to rules that it has not seen."
        elif shares.trained.share < _SOME:
            yield "Cannot tell, since its accuracy on trained rules is too low."
        else:
            yield "Cannot tell from so few held-out rules."
        yield f"Given the premises, {shares.in_words}."
        yield from held_out_in_words(arm, shares)
    too_long = last_share(arm, "conclusions-held-out/share/too long")
    if too_long and too_long.hits:
        yield f"Of the held-out statements, {too_long} are too long for its context, and count as wrong."
    unseen = {what: last_share(arm, f"{name}/{correct_metric(arm)}") for name, what in _UNSEEN.items()}
    if parts := [f"{share} {what}" for what, share in unseen.items() if share]:
        yield f"It is right in {', and in '.join(parts)}."
    if curves := [curve for curve in arm.curves("dyck-1/normalised_loss") if "uniform" in curve.baselines]:
        loss, guess = last_value(arm, "dyck-1/normalised_loss") or 0, curves[0].baselines["uniform"]
        how = "better" if loss < guess else "worse"
        seeds = "" if len({curve.last < guess for curve in curves}) == 1 else ", though not in every seed"
        figures = f"a normalised loss of {loss:.2f} nats against {guess:.2f}"
        yield f"On Dyck strings it does {how} than chance{seeds}: {figures}."
