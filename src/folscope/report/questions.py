"""The reader's questions, each with its answer from the records and the figures that bear on it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched
from folscope.analysis.shares import last_share
from folscope.report.copying_story import copying_story
from folscope.report.findings import (
    CORRECT,
    EXPECTED,
    OF_CORPUS,
    TRAINED,
    VALID,
    Conclusions,
    conclusion_shares,
    counted,
    held_out_in_words,
    last_value,
    notable_transitions,
    reported_curves,
    rules_never_shown,
    rules_seen,
    shares_by_rule,
    trained_share,
    whole_set_label,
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
            list(_rules(main, tables["order"], rules)),
            ("conclusions-by-rule", "rules", "pairs-by-rule", "symbols"),
        ),
        Question("mistakes", "Where does it go wrong?", list(_mistakes(main, rules))),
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
        only_trained = shares.trained.share >= _MOST and shares.label == TRAINED and _transfer(arm) != "Yes"
        yield "Yes, for the rules that it was trained on." if only_trained else f"{_graded(shares.trained.share)}."
        yield f"Given the premises, {shares.in_words}."
        if rules_never_shown(arm) and (never := last_share(arm, shares.measure.trained, rules_never_shown(arm))):
            yield f"On the corpus's rules that this run never showed it, that is {never}."
        if random := last_share(arm, "conclusions-random/correct"):
            yield f"On random statements, which follow no named rule, it is right in {random}."
    else:
        yield "Cannot tell: no conclusions were judged. Add the probe generation or completions."
    for name, what in [("contrasts", "contrasts"), ("pairs", "minimal pairs")]:
        if trained := trained_share(arm, f"{name}/accuracy"):
            held_out = last_share(arm, f"{name}-held-out/accuracy")
            other = f", and {held_out} on held-out ones" if held_out else ""
            yield f"It wins {trained[0]} of the {what} on {trained[1]}{other}; chance is 50%."
    if curves := arm.curves("validation/loss"):
        trigram = curves[0].baselines.get("trigram")
        baseline = f"; a trigram model has {trigram:.2f}" if trigram else ""
        yield f"Validation loss ends at {last_value(arm, 'validation/loss'):.2f} nats a token{baseline}."


def _rules(arm: Arm, order: pd.DataFrame, rules: Mapping[str, RuleName]) -> Iterator[str]:
    seeds = len(arm.runs)
    order = order.assign(step=order.step.where(order.seeds > seeds / 2))
    trained, held_out = (order[order.kind == kind] for kind in ("rule", "held-out rule"))
    if trained.empty:
        yield "Cannot tell: accuracy was not measured by rule. Add the probe conclusions, and set eval.conclusions."
        return
    is_shown = ~trained["name"].isin(rules_never_shown(arm))
    trained, never_shown = trained[is_shown], trained[~is_shown]
    learned = trained.dropna(subset="step").sort_values("step")
    of_held_out = f", and {held_out.step.count()} of the {len(held_out)} held-out ones" * bool(len(held_out))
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
        return ", ".join(title_of(name, rules) + step for name, step in zip(rows["name"], steps, strict=True))

    if len(learned):
        yield f"The first: {named(learned.head(_NAMED))}."
    if len(learned) > _NAMED:
        yield f"The last: {named(learned.tail(1))}."
    if 0 < len(trained) - len(learned) <= 2 * _NAMED:
        yield f"Not learned: {named(trained[trained.step.isna()])}."


def _mistakes(arm: Arm, rules: Mapping[str, RuleName]) -> Iterator[str]:
    test_sets = [name for name in ("conclusions", "conclusions-held-out") if last_share(arm, f"{name}/correct")]
    if not test_sets:
        yield "Cannot tell: no completions were kept. Add the probe completions, and set eval.conclusions."
        return
    for name in test_sets:
        label = whole_set_label(arm) if name == "conclusions" else "held-out rules"
        made = {kind: share for kind in MISTAKES if (share := last_share(arm, f"{name}/share/{kind}")) and share.hits}
        if made:
            usual = max(made, key=lambda kind: made[kind].share)
            yield f'On {label}, the most usual mistake is "{usual}", in {made[usual]}: {MISTAKES[usual]}.'
        else:
            yield f"On {label}, it makes no mistake."
    never_shown = rules_never_shown(arm)
    by_rule = {rule: share for rule, share in shares_by_rule(arm, CORRECT.trained).items() if rule not in never_shown}
    worst = sorted((rule for rule in by_rule if by_rule[rule].share < _MOST), key=lambda rule: by_rule[rule].share)
    if 0 < len(worst) < len(by_rule):
        listed = ", ".join(f"{title_of(rule, rules)} at {by_rule[rule]}" for rule in worst[:_NAMED])
        label = OF_CORPUS if rules_seen(arm) is None else TRAINED
        yield f"Of {label}, these have the fewest correct conclusions: {listed}."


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


def _transfer_shares(arm: Arm) -> Conclusions | None:
    """A conclusion that is merely valid may be a trained rule's, so the expected one is preferred here."""
    return conclusion_shares(arm, (EXPECTED, CORRECT, VALID))


def _transfer(arm: Arm) -> str | None:
    """How far the skill carries over to held-out rules. A lucky rule or two must not make the answer."""
    shares = _transfer_shares(arm)
    if shares is None or shares.held_out is None or shares.trained.share < _SOME:
        return None
    grade = _graded(shares.held_out.share / shares.trained.share)
    return grade if grade == "No" or shares.held_out.low / shares.trained.share >= _SOME else None


def _generalisation(arm: Arm) -> Iterator[str]:
    shares, best = _transfer_shares(arm), conclusion_shares(arm)
    if shares is None or best is None or shares.held_out is None:
        yield "Cannot tell: no conclusions of held-out rules were judged."
    else:
        if grade := _transfer(arm):
            yield f"{grade}, to rules that it has not seen."
        elif shares.trained.share < _SOME:
            yield "Cannot tell, as it has little to carry over."
        else:
            yield "Cannot tell from so few held-out rules."
        yield f"Given the premises, {shares.in_words}."
        if best.measure != shares.measure and best.held_out:
            yield f"It draws {best.measure.kind} one, expected or not, in {best.held_out} of those of held-out rules."
        yield from held_out_in_words(arm, best)
    too_long = last_share(arm, "conclusions-held-out/share/too long")
    if too_long and too_long.hits:
        yield f"Of the held-out statements, {too_long} do not fit in its context, and count as wrong."
    unseen = {what: last_share(arm, f"{name}/correct") for name, what in _UNSEEN.items()}
    if parts := [f"{share} {what}" for what, share in unseen.items() if share]:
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
