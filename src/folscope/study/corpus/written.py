"""Statements that `folscope write` kept, on their way into a corpus. They are judged again: files get edited."""

from collections.abc import Iterable
from pathlib import Path

from folscope.errors import InputError
from folscope.logic.catalogue import Rule
from folscope.logic.formula import Statement
from folscope.logic.inputs.reader import read
from folscope.logic.skeleton import is_instance
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax.parser import Malformed, parse
from folscope.logic.syntax.printer import Notation, show
from folscope.store import reading
from folscope.study.corpus.lexicon import words_of
from folscope.study.corpus.mixture import Mixture, ban, rule_named
from folscope.study.corpus.schema import TRAIN, Schema, schema

STATEMENTS = "statements.jsonl"


class Rejected(ValueError):
    """A statement is no instance of its rule. The message is the cause."""


def accepted(text: str, rule: Rule) -> Statement:
    """Read a text as a proved instance of a rule, or raise `Rejected`."""
    try:
        statement = read(text).statement
        readable = parse(show(statement)) == statement
    except Malformed:
        readable = False
    if not readable:
        raise Rejected("malformed")
    if not any(is_instance(statement, form) for form in rule.forms):
        raise Rejected("not an instance")
    valid = is_valid(statement)
    if not valid:
        raise Rejected("not proved" if valid is None else "invalid")
    return statement


def statements_file(path: Path) -> Path:
    return path / STATEMENTS if path.is_dir() else path


def written_schemas(
    path: Path, mixture: Mixture, notation: Notation, notes: list[str], untrained: Iterable[list[str]]
) -> list[Schema]:
    """Read and judge the written statements. `untrained` has the lexicon's held-back words, by kind."""
    file, banned = statements_file(path), ban(mixture.held_out)
    untrained_words = set().union(*untrained)
    schemas: dict[str, Schema] = {}
    for number, row in reading.json_rows(file):
        where = f"{file}:{number}"
        if not isinstance(row.get("text"), str) or not isinstance(row.get("rule"), str):
            raise InputError(f'{where}: expected a "text" and a "rule".')
        rule = rule_named(row["rule"], mixture.rules, where)
        try:
            statement = accepted(row["text"], mixture.rules[rule])
        except Rejected as cause:
            raise InputError(f"{where}: refused as an example of {rule}: {cause}.") from None
        if rule not in mixture.shares or banned.found_in(statement):
            notes.append(f"{where}: left out: {rule} is held out, or has no share in corpus.mixture.")
        elif held_back := words_of(statement) & untrained_words:
            notes.append(f"{where}: left out: {min(held_back)} is held back from training, for the set new-names.")
        else:
            made = schema(statement, rule, TRAIN, notation, written=True)
            schemas[made.text] = made
    return list(schemas.values())
