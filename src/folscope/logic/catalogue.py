"""The named rules: those that ship in rules.tsv, and a user's own in the same layout."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from folscope.errors import InputError
from folscope.logic.formula import Statement, has_functions
from folscope.logic.inputs.reader import read
from folscope.logic.solvers.prover import prove
from folscope.logic.syntax.parser import Malformed
from folscope.progress import say
from folscope.store import reading

RULES_FILE = Path(__file__).with_name("rules.tsv")
RANDOM, PROOF = "random", "proof"
_OWN_RULE_TOKENS = 26_700_000  # 1% of the study's corpus


@dataclass(frozen=True)
class Rule:
    """A named rule with its forms. `tokens` is its weight in the mixture, and like `examples` is the study's count."""

    name: str
    forms: tuple[Statement, ...]
    held_out: bool
    tokens: int
    examples: int
    family: str = field(default="", repr=False)
    title: str = field(default="", repr=False)  # its name in words


def catalogue(own: Path | None = None) -> dict[str, Rule]:
    """Return every rule by name, with the generated rows `proof` and `random`, which have no fixed form."""
    rules = dict(_built_in())
    return rules | _read(own, taken=rules) if own else rules


@cache
def _built_in() -> dict[str, Rule]:
    return _read(RULES_FILE, taken={})


def _read(path: Path, taken: dict[str, Rule]) -> dict[str, Rule]:
    names, rows = reading.table(path, "rule")
    if "statement" not in map(str.lower, names):
        raise InputError(f'{path}: no "statement" column. The columns are {", ".join(names)}.')
    rules: dict[str, Rule] = {}
    first_rows: dict[str, tuple[int, Rule]] = {}
    for number, cells in rows:
        row = dict(zip(map(str.lower, names), cells, strict=True))
        name, where = unicodedata.normalize("NFC", row["rule"]), f"{path}:{number}"
        if name in taken:
            raise InputError(f'{where}: the name "{name}" is taken by a built-in rule. Choose another.')
        if not re.fullmatch(r"\w[\w -]*", name):
            raise InputError(f"{where}: a rule needs a name of letters, digits, hyphens and spaces.")
        split = re.sub("[ _-]?out$", "-out", row.get("split", "").lower())
        if split not in ("", "train", "held-out"):
            raise InputError(f'{where}: the split is "{split}"; write "train" or "held-out".')
        tokens = _count(row.get("tokens") or str(_OWN_RULE_TOKENS), where)
        stated = Rule(
            name,
            (),
            split == "held-out",
            tokens,
            _count(row.get("examples") or "0", where),
            row.get("family", ""),
            row.get("name", ""),
        )
        first_line, first = first_rows.setdefault(name.lower(), (number, stated))
        if split and stated.held_out != first.held_out:
            raise InputError(
                f'{where}: the rule "{name}" has another split on line {first_line}. Give each its own name.'
            )
        if row.get("tokens") and name == first.name and tokens not in (0, first.tokens):
            raise InputError(
                f'{where}: the rule "{name}" has other tokens on line {first_line}. A rule has one weight.'
            )
        rules.setdefault(name, stated)
        if name not in (RANDOM, PROOF):
            form = _proved(row.get("statement", ""), f'{where}: rule "{name}"')
            rules[name] = replace(rules[name], forms=(*rules[name].forms, form))
    if not rules:
        raise InputError(f"{path}: there are no rules under the header.")
    return rules


def _count(cell: str, where: str) -> int:
    if re.fullmatch(r"\d{1,18}\.0|\d(\.\d+)?[eE]\+?\d\d?", cell):  # as spreadsheets write whole numbers
        return round(float(cell))
    if not re.fullmatch(r"\d{1,18}|\d{1,3}([, _]\d{3}){1,5}", cell):
        raise InputError(f'{where}: "{cell[:30]}" is not a whole number of up to 18 digits.')
    return int(re.sub(r"\D", "", cell))


def _proved(text: str, where: str) -> Statement:
    try:
        statement, notes, _ = read(text)
    except Malformed as error:
        raise InputError(f'{where}, "statement" cell, {error}.') from None
    if has_functions(*statement.formulas):
        raise InputError(f"{where} has a function term, which a corpus cannot hold.")
    for note in notes:
        say(f"{where}: {note}.")
    verdict, counter_example = prove(statement)
    if verdict == "invalid":
        raise InputError(f"{where} is false. Counter-example: {counter_example}.")
    if verdict == "unknown":
        raise InputError(f"{where} could not be proved in the time allowed.")
    return statement


def code_of_title(title: str) -> str | None:
    """Return a rule's code, such as MT for "modus tollens", or None unless just one rule has that title."""
    codes = [code for code, rule in catalogue().items() if rule.title.lower() == title.lower()]
    return codes[0] if len(codes) == 1 else None
