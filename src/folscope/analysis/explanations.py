"""The results of `folscope why` as tables, with the delay that leaving out each group of data causes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from folscope.analysis.arrivals import Arrival, arrival
from folscope.analysis.curves import part_name
from folscope.store.why_folder import Part, Share, Where, WhyFolder, WhyInfo

CONFIDENCE = 0.95  # that the intervals of all the groups hold together


class Delay(NamedTuple):
    """A delay in steps. A branch that never arrived counts at its last step, and leaves that end open."""

    steps: float
    low: float
    high: float
    never: int  # of the orders without the group
    never_in_placebo: int

    @property
    def verdict(self) -> Literal["later", "earlier", "unclear"]:
        return "later" if self.low > 0 else "earlier" if self.high < 0 else "unclear"


def delay(without: Sequence[Arrival], placebos: Sequence[Arrival], groups: int, spacing: int) -> Delay:
    """Return the delay against the placebos, with Student's paired interval and Bonferroni's correction for `groups`.

    The curves were measured every `spacing` steps.
    """
    differences = np.array([one.step - other.step for one, other in zip(without, placebos, strict=True)])
    pairs = len(differences)
    rounding = spacing / math.sqrt(6)  # the deviation that this alone gives a difference, so none is taken for exact
    deviation = max(float(differences.std(ddof=1)), rounding)
    margin = float(stats.t.ppf(1 - (1 - CONFIDENCE) / (2 * groups), pairs - 1)) * deviation / math.sqrt(pairs)
    never, never_in_placebo = (sum(one.is_bound for one in arrivals) for arrivals in (without, placebos))
    mean = float(differences.mean())
    low = -math.inf if never_in_placebo else mean - margin
    high = math.inf if never else mean + margin
    return Delay(mean, low, high, never, never_in_placebo)


@dataclass(frozen=True, eq=False)
class Explanation:
    """What `why` found about the transition of `curve` at `step`. `page` is its report, and the rest are DataFrames.

    `kinds` and `rules` have the loss before and after it. `parts` has each head's and MLP's share of the gain, with
    its 95% interval. `groups` has the delay in steps without each group of data, the greatest first. `trials` has each
    branch's arrival, and `traces` its curve.
    """

    curve: str
    step: float
    page: Path
    kinds: pd.DataFrame = field(repr=False)
    rules: pd.DataFrame = field(repr=False)
    parts: pd.DataFrame = field(repr=False)
    groups: pd.DataFrame = field(repr=False)
    trials: pd.DataFrame = field(repr=False)
    traces: pd.DataFrame = field(repr=False)


def explanation_in(folder: WhyFolder, info: WhyInfo) -> Explanation:
    """Read the finished trials of a `why` folder, and tabulate what they and its other measurements show."""
    assert info.what and info.where
    question, trials, traces = info.question, [], []
    for trial in info.trials:
        trace = folder.trace(trial)
        values = pd.Series(trace.values, dtype=float)
        when = arrival(values, question.level, question.sign) or Arrival(question.at)
        labels = {"group": trial.group.name, "order": trial.order, "placebo": trial.placebo}
        trials.append(labels | when._asdict() | {"diverged": trace.diverged})
        traces.append(pd.DataFrame(labels | {"step": values.index, "value": values.to_numpy()}))
    arrivals = pd.DataFrame(trials)
    return Explanation(
        curve=question.curve,
        step=question.step,
        page=folder.path / "report.html",
        kinds=_shares(info.what.kinds, "kind"),
        rules=_shares(info.what.rules, "rule").drop(columns="counted"),
        parts=_parts(info.where),
        groups=_groups(arrivals, info),
        trials=arrivals,
        traces=pd.concat(traces, ignore_index=True),
    )


def _shares(shares: list[Share], column: str) -> pd.DataFrame:
    return pd.DataFrame([share.model_dump() for share in shares]).rename(columns={"name": column})


def _parts(where: Where) -> pd.DataFrame:
    """Tabulate each part's shares of the gain. A share of 1 takes the curve back to where it was before."""
    gain = where.after - where.before or math.nan
    rows = []
    for part in where.parts:
        row = {"part": component_name(part), "weights_moved": part.moved}
        row["lost_when_put_back"] = (where.after - part.put_back) / gain
        row["lost_when_knocked_out"] = (where.after - part.knocked_out) / gain
        for measure, scores in part.attention.items():
            row[f"{measure}_before"], row[f"{measure}_after"] = scores
        if part.carries is not None:
            row["carries"] = ", ".join(part.carries)
        for share in ("lost_when_put_back", "lost_when_knocked_out"):
            row[f"{share}_low"], row[f"{share}_high"] = getattr(part, share) or (math.nan, math.nan)
        rows.append(row)
    return pd.DataFrame(rows).sort_values("lost_when_put_back", ascending=False, ignore_index=True)


def component_name(part: Part) -> str:
    """Name a part of the model, as in "head 1.3" or "MLP 1"."""
    return (part.name or f"MLP {part.layer}") if part.head is None else part_name(part.layer, part.head)


def _groups(trials: pd.DataFrame, info: WhyInfo) -> pd.DataFrame:
    rows = []
    for group in info.groups:
        its_trials = trials[trials.group == group.name]
        without, placebos = (
            list(map(Arrival, side.step, side.is_bound))
            for _, side in its_trials.sort_values("order").groupby("placebo")
        )
        moved = delay(without, placebos, len(info.groups), info.question.every)
        rows.append(
            {"group": group.name, "share_of_tokens": group.share, "verdict": moved.verdict, "delay": moved.steps}
            | {"low": moved.low, "high": moved.high, "never": moved.never, "never_in_placebo": moved.never_in_placebo}
            | {"placebo_step": its_trials.step[its_trials.placebo].mean(), "orders": info.orders}
        )
    return pd.DataFrame(rows).sort_values("delay", ascending=False, ignore_index=True)
