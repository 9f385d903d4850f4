"""What the page calls a rule. The names come from outside, as the report knows no logic."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from folscope.report.figure import Heat, Lines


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


def with_rule_names(panel: Lines | Heat, rules: Mapping[str, RuleName], held_out: set[str]) -> Lines | Heat:
    """A heat map's rules go in the catalogue's order, with the held-out ones last and marked."""
    if isinstance(panel, Lines):
        return replace(panel, title=title_of(panel.title, rules)) if panel.title in held_out else panel
    if panel.cells.index.name != "rule":
        return panel
    places = {code: place for place, code in enumerate(rules)}
    codes = sorted(panel.cells.index, key=lambda code: (code in held_out, places.get(code, len(places))))
    names = [title_of(code, rules) + ", held out" * (code in held_out) for code in codes]
    return replace(panel, cells=panel.cells.loc[codes].set_axis(names).rename_axis("rule"))
