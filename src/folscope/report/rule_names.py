"""What a page calls a rule. The names come from outside, as the report knows no logic."""

from collections.abc import Mapping
from typing import NamedTuple


class RuleName(NamedTuple):
    name: str
    form: str


def title_of(code: str, rules: Mapping[str, RuleName]) -> str:
    """As in "modus ponens (MP)"."""
    return f"{rules[code].name} ({code})" if code in rules and rules[code].name else code
