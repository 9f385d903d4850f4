"""The named rules: those that ship in rules.tsv, and a user's own in the same layout."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path

from folscope import reading
from folscope.errors import InputError
from folscope.logic.formula import Statement
from folscope.logic.parser import Malformed, parse
from folscope.logic.prover import prove

RULES_FILE = Path(__file__).with_name("rules.tsv")
RANDOM, PROOF = "random", "proof"
_OWN_RULE_TOKENS = 26_700_000  # 1% of the study's corpus


@dataclass(frozen=True)
class Rule:
    """`tokens` is the rule's weight in the mixture. It and `examples` are the study's counts."""

    name: str
    forms: tuple[Statement, ...]
    held_out: bool
    tokens: int
    examples: int
    family: str = field(default="", repr=False)


def catalogue(own: Path | None = None) -> dict[str, Rule]:
    """Every rule by name, with the generated rows `proof` and `random`, which have no fixed form."""
    rules = _read(RULES_FILE, taken={})
    return rules | _read(own, taken=rules) if own else rules


def _read(path: Path, taken: dict[str, Rule]) -> dict[str, Rule]:
    names, rows = reading.table(path, "rule")
    if "statement" not in map(str.lower, names):
        raise InputError(f'{path}: no "statement" column. The columns are {", ".join(names)}.')
    rules: dict[str, Rule] = {}
    for number, cells in rows:
        row = dict(zip(map(str.lower, names), cells, strict=True))
        name, where = unicodedata.normalize("NFC", row["rule"]), f"{path}:{number}"
        if name in taken:
            raise InputError(f'{where}: the name "{name}" is taken by a built-in rule. Choose another.')
        if not re.fullmatch(r"\w[\w -]*", name):
            raise InputError(f"{where}: a rule needs a name of letters, digits, hyphens and spaces.")
        if name not in rules:
            split = row.get("split", "").lower() or "train"
            if split not in ("train", "held-out"):
                raise InputError(f'{where}: the split is "{split}"; write "train" or "held-out".')
            tokens = _count(row.get("tokens") or str(_OWN_RULE_TOKENS), where)
            examples = _count(row.get("examples") or "0", where)
            rules[name] = Rule(name, (), split == "held-out", tokens, examples, row.get("family", ""))
        if name not in (RANDOM, PROOF):
            form = _proved(row.get("statement", ""), f'{where}: rule "{name}"')
            rules[name] = replace(rules[name], forms=(*rules[name].forms, form))
    if not rules:
        raise InputError(f"{path}: there are no rules under the header.")
    return rules


def _count(cell: str, where: str) -> int:
    if re.fullmatch(r"\d+\.0|\d(\.\d+)?[eE]\+?\d\d?", cell):  # as spreadsheets write whole numbers
        return round(float(cell))
    if not re.fullmatch(r"\d+|\d{1,3}([, _]\d{3})+", cell):
        raise InputError(f'{where}: "{cell}" is not a whole number.')
    return int(re.sub(r"\D", "", cell))


def _proved(text: str, where: str) -> Statement:
    try:
        statement = parse(text)
    except Malformed as error:
        raise InputError(f'{where}, "statement" cell, {error}.') from None
    verdict, counter_example = prove(statement)
    if verdict == "invalid":
        raise InputError(f"{where} is false. Counter-example: {counter_example}.")
    if verdict == "unknown":
        raise InputError(f"{where} could not be proved in the time allowed.")
    return statement
