"""The chapter on the heads that copy predicates. They are named by where they attend, not by their knock-outs."""

from collections.abc import Iterator

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.detector.phases import Transition
from folscope.analysis.history import History
from folscope.report.chapters import Chapter, Table
from folscope.study.claims.onsets import heads_with

COPYING, _NEW = "validation/name_loss/repeated_predicate", "validation/name_loss/first_predicate"
_LEAST_GAP = 0.5  # nats per predicate
_COLUMNS = {
    "prefix_matching": "Prefix matching",
    "previous_token": "Previous token",
    "repeated_predicate_rise": "Cost of a knock-out",
}


def chapter(arm: Arm) -> Chapter:
    """Answer "Which heads do it?". The chapter is empty if the heads were not measured."""
    key, question = "heads-at-work", "Which heads do it?"
    if not arm.first.find("circuits/prefix_matching"):
        return Chapter(key, question)
    figures = ["heads", "knockouts", "knockouts-by-head", "circuits"]
    answer, tables = list(_answer(arm)), [_table(arm.first)]
    return Chapter(key, question, answer, tables=tables, figures=figures, details=["attention"], unfolded=0)


def copying_transition(run: History) -> Transition | None:
    """Return the fall in loss on repeated predicates that opens a gap to new ones.

    Other falls need no copying: learning which words exist makes new predicates cheaper too.
    """
    repeated, new = run.find(COPYING), run.find(_NEW)
    if not (repeated and new):
        return None

    def gap_opened(fall: Transition) -> float:
        return new.at(fall.end) - repeated.at(fall.end) - (new.at(fall.start) - repeated.at(fall.start))

    falls = [fall for fall in repeated.transitions or [] if fall.change < 0 and gap_opened(fall) > _LEAST_GAP]
    return max(falls, key=gap_opened, default=None)


def _answer(arm: Arm) -> Iterator[str]:
    run = arm.first
    highest = run.curve("circuits/prefix_matching").last
    if copying_transition(run):
        heads = heads_with(run, "prefix_matching")
        names = _names(heads[heads.step == run.last_step].sort_values("value", ascending=False))
        if len(names) > 1:
            yield f"Heads {' and '.join(names)} are induction heads."
        else:
            yield f"Head {names[0]} is an induction head." if names else "No head is an induction head."
    elif run.is_trained and run.find(COPYING):
        yield "Cannot tell: no transition to copying was found."
    yield f"The highest prefix matching is {highest:.2f}."
    if arm.runs[1:]:
        yield f"Heads differ between seeds, so this describes {run.name} only."


def _table(run: History) -> Table:
    """Tabulate each head's scores at the last step at which they were measured."""
    step = run.curve("circuits/prefix_matching").values.index[-1]
    records = run.rows(probe=["circuits", "knockout"], metric=[*_COLUMNS, "induction_heads_rise"], step=step)
    by_head = records.dropna(subset="head").sort_values("value", ascending=False)
    cells: dict[str, dict[str, str]] = {name: {} for name in _names(by_head[by_head.metric == "prefix_matching"])}
    for name, record in zip(_names(by_head), by_head.itertuples(), strict=True):
        error = f" ± {record.stderr:.2f}" if record.probe == "knockout" else ""
        cells.setdefault(name, {})[str(record.metric)] = f"{record.value:.2f}{error}"
    rows = [[name, *(scores.get(metric, "") for metric in _COLUMNS)] for name, scores in cells.items()]
    for record in records[records.metric == "induction_heads_rise"].itertuples():
        rows.append(["the induction heads together", "", "", f"{record.value:.2f} ± {record.stderr:.2f}"])
    caption = (
        "A knock-out's cost is the rise in loss, in nats per repeated predicate, with its standard error. "
        "This concerns copying only. To find the heads behind another curve, use folscope why."
    )
    frame = records[["step", "layer", "head", "metric", "value", "stderr"]]
    title = f"Each head at step {step:,}"
    return Table("heads", title, caption, ["Head", *_COLUMNS.values()], rows, frame, folded=True)


def _names(heads: pd.DataFrame) -> list[str]:
    return [f"{layer}.{head}" for layer, head in zip(heads.layer, heads["head"], strict=True)]
