"""The parts of a page, and what a client of the engine may add to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import Evidence
from folscope.analysis.seeds import Matched
from folscope.analysis.shares import CountedShare
from folscope.analysis.verdicts import Judged
from folscope.report.figure import Figure

Cell = str | CountedShare
SkillNamer = Callable[[Arm, list[Matched]], list[tuple[Matched, str]]]  # an event's transitions that show a skill


class Table(NamedTuple):
    """A table on the page. `frame` has its numbers, and is saved as tables/NAME.csv."""

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    frame: pd.DataFrame
    folded: bool = False
    curves: Sequence[str] = ()  # the one that each row leads to, or ""


class Milestone(NamedTuple):
    """A row of the timeline. `low` to `high` is a 90% interval, or the range over seeds. Infinite means not yet."""

    label: str
    curve: str
    step: float
    low: float
    high: float
    remarks: str = ""
    under_way: bool = False  # then `step` is its start
    figure: str | None = None


@dataclass(frozen=True)
class Chapter:
    """A section of the page, with the anchor `key`.

    Details, and figures that are made elsewhere, go by name, and are shown in the first chapter that names them. The
    first `unfolded` figures are shown at once, and the others on request. The answer of a chapter that `leads` opens
    the page, with a link to its first figure. One that `compares` is about all the arms, and any other the main one.
    """

    key: str
    title: str
    answer: Sequence[str] = ()
    text: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[str | Figure] = ()
    details: Sequence[str] = ()
    unfolded: int = 1
    leads: bool = False
    compares: bool = False
    milestones: Sequence[Milestone] = ()


@dataclass(frozen=True)
class ClaimSection:
    """A group of judged claims. They always go to tables/claims.csv, and with `shown` on the page too."""

    title: str
    claims: Sequence[Judged]
    preface: str = ""
    shown: bool = True
    advice: Callable[[Evidence], str] = lambda _: ""  # what to run for a claim that has no verdict
    effects: Mapping[str, str] = field(default_factory=dict)  # by claim: what its effect measures
    figures: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by claim: those that show it
    scope: str = ""  # what a reader must know before the verdicts


@dataclass(frozen=True)
class Additions:
    """What a client of the engine puts in the report. Its chapters come before those that the probes declare."""

    sections: Sequence[ClaimSection] = ()
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()
    chapters: Sequence[Chapter] = ()
    first_figures: Sequence[str] = ()  # the first that exists follows the timeline
    data: str = "its corpus"  # what the model was trained on
    tasks: Sequence[str] = ()  # as the run's identity names them
    skills: SkillNamer = lambda arm, event: []
    pooled_curves: Sequence[str] = ()  # left out of the timeline, which has their parts
    titles: Mapping[str, str] = field(default_factory=dict)  # of the records' rules, in the order to show them in
    wording: Mapping[str, str] = field(default_factory=dict)  # labels, and what to call them in this run
    terms: Mapping[str, str] = field(default_factory=dict)
    transcript_key: str = ""  # how to read the attempts
    plot_arguments: Sequence[str] = ()  # the sources, and the options for reading them, for `folscope plot`
    commands: Sequence[str] = ()  # that put a question to the model


class RuleName(NamedTuple):
    """What a page calls a rule. The names come from a client, as the report knows no logic."""

    name: str
    form: str


def title_of(code: str, rules: Mapping[str, RuleName]) -> str:
    """Return a rule's name with its code, as in "modus ponens (MP)"."""
    return f"{rules[code].name} ({code})" if code in rules and rules[code].name else code
