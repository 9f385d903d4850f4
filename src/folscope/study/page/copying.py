"""When the model learns to copy predicates, and which heads do it.

Heads are named by where they attend, on random tokens. Only then is the cost of knocking them out looked at.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from folscope.analysis.detector.phases import Transition
from folscope.analysis.history import History
from folscope.study.claims.onsets import heads_with, untrained_maximum

COPYING, _NEW = "validation/name_loss/repeated_predicate", "validation/name_loss/first_predicate"
_LEAST_GAP = 0.5  # nats per predicate


def copying_transition(run: History) -> Transition | None:
    """Learning which words exist makes new predicates cheaper too. Copying is the fall that opens a gap to them."""
    repeated, new = run.get(COPYING), run.get(_NEW)
    if not (repeated and new):
        return None

    def gap_opened(fall: Transition) -> float:
        return new.at(fall.end) - repeated.at(fall.end) - (new.at(fall.start) - repeated.at(fall.start))

    falls = [fall for fall in repeated.transitions or [] if fall.change < 0 and gap_opened(fall) > _LEAST_GAP]
    return max(falls, key=gap_opened, default=None)


def copying_story(run: History) -> Iterator[str]:
    fall = copying_transition(run) if run.find(COPYING) else None
    if fall is None:
        return
    when = f"The model learns to copy predicates around step {fall.step:,.0f} ({fall.low:,.0f} to {fall.high:,.0f})."
    if fall.under_way:  # it has no middle yet, and so no interval
        when = f"The model starts to copy predicates at step {fall.start:,.0f}, and is still improving."
    if not run.get("circuits/prefix_matching"):
        yield when
        return
    induction, previous = (_final_heads(run, metric) for metric in ("prefix_matching", "previous_token"))
    if induction.empty:
        highest = run.curve("circuits/prefix_matching").last
        yield from [f"No head is an induction head: the highest prefix matching is {highest:.2f}.", when]
        return
    names = " and ".join(map(_name, induction.itertuples()))
    yield f"Head {names} is an induction head." if len(induction) == 1 else f"Heads {names} are induction heads."
    scores = " and ".join(f"{value:.2f}" for value in induction.value)
    untrained = untrained_maximum(run, "prefix_matching")
    yield f"Prefix matching there is {scores}, and no untrained head has over {untrained:.2f}."
    yield when
    for head in previous.head(1).itertuples():
        yield f"Head {_name(head)} attends most to the previous token ({head.value:.2f})."
    yield from _knock_outs(
        run, [_name(head) for head in induction.itertuples()], [_name(head) for head in previous.head(1).itertuples()]
    )


def _knock_outs(run: History, induction: list[str], previous: list[str]) -> Iterator[str]:
    rows = run.rows(metric=["induction_heads_rise", "repeated_predicate_rise"], set="validation", step=run.last_step)
    together = rows[rows.metric == "induction_heads_rise"]
    alone = {_name(head): head for head in rows[rows.metric == "repeated_predicate_rise"].itertuples()}
    if together.empty:
        return
    costs = [
        f"{_cost(alone[name])} for head {name}" for name in dict.fromkeys([*induction, *previous]) if name in alone
    ]
    if len(induction) > 1:
        costs.append(f"{_cost(next(together.itertuples()))} for the induction heads together")
    yield f"A knock-out raises the loss, in nats per repeated predicate, by {', '.join(costs)}."
    others = [head for name, head in alone.items() if name not in (*induction, *previous)]
    if others and len(alone) == len(
        run.parts("circuits/prefix_matching", "head")
    ):  # a large model has only its top heads'
        worst = max(others, key=lambda head: head.value)
        median = pd.Series([head.value for head in others]).median()
        yield f"For other heads the median is {median:.2f}, and the maximum {_cost(worst)} (head {_name(worst)})."


def _final_heads(run: History, metric: str) -> pd.DataFrame:
    heads = heads_with(run, metric)
    return heads[heads.step == run.last_step].sort_values("value", ascending=False)


def _name(head: Any) -> str:
    return f"{head.layer}.{head.head}"


def _cost(record: Any) -> str:
    return f"{record.value:.2f} ± {record.stderr:.2f}"
