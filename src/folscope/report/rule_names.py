"""What the page calls a rule. The names come from outside, as the report knows no logic."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from folscope.report.figure import Heat, Lines
from folscope.report.findings import TRAINED


class RuleName(NamedTuple):
    name: str
    form: str


def title_of(code: str, rules: Mapping[str, RuleName]) -> str:
    """As in "modus ponens (MP)"."""
    return f"{rules[code].name} ({code})" if code in rules and rules[code].name else code


def parts_of(shown: Mapping[str, RuleName], known: Mapping[str, RuleName]) -> list[str]:
    """The titles of the rules that names like "combined Dist+AS" list."""
    listed = {code for rule in shown.values() if "+" in rule.name for code in rule.name.split()[-1].split("+")}
    return [title_of(code, known) for code in known if code in listed]


def with_rule_names(
    panel: Lines | Heat, rules: Mapping[str, RuleName], untrained: Mapping[str, str], label: str
) -> Lines | Heat:
    """A heat map's rules go in the catalogue's order, with the `untrained` ones last and marked with the reason.

    `label` is what the rules that are not held out may be called in this run.
    """
    if isinstance(panel, Lines):
        title = title_of(panel.title, rules) if panel.title in untrained else panel.title.replace(TRAINED, label)
        lines = {label if name == TRAINED else name: band for name, band in panel.lines.items()}
        return replace(panel, title=title, lines=lines)
    if panel.cells.index.name != "rule":
        return panel
    places = {code: place for place, code in enumerate(rules)}
    codes = sorted(
        panel.cells.index,
        key=lambda code: (untrained.get(code) == "held out", code in untrained, places.get(code, len(places))),
    )
    names = [title_of(code, rules) + (f", {untrained[code]}" if code in untrained else "") for code in codes]
    return replace(panel, cells=panel.cells.loc[codes].set_axis(names).rename_axis("rule"))
