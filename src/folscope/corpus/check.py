"""Verdicts on a user's statements, and on FOLIO's rows."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from folscope import reading
from folscope.corpus.outside import FolioRow, folio_row
from folscope.errors import InputError
from folscope.logic.formula import Statement, negation
from folscope.logic.marks import links, marks
from folscope.logic.parser import Malformed, parse, parse_formula
from folscope.logic.printer import show
from folscope.logic.prover import SECONDS, prove
from folscope.store.evalset import EvalSet, Example

_TEXT_COLUMNS = ("statement", "text", "formula")
_HEADER_WITHIN = 20


class Entry(NamedTuple):
    line: int
    text: str
    rule: str | None = None


def entries(path: Path) -> Iterator[Entry | tuple[int, FolioRow]]:
    """From JSON Lines, from a table with a statement column, or from one statement a line."""
    top = [line.strip() for _, line in islice((x for x in reading.lines(path) if x[1].strip()), _HEADER_WITHIN)]
    if not top:
        raise InputError(f"{path}: the file is empty.")
    if top[0].startswith("{") or path.suffix.lower() == ".jsonl":
        for number, row in reading.json_rows(path):
            fields = {key.lower(): value for key, value in row.items()}
            if "premises-fol" in fields:
                yield number, folio_row(row, f"{path}:{number}")
            else:
                yield _entry(fields, path, number)
    elif any(reading.header(line, *_TEXT_COLUMNS) for line in top if not line.startswith("#")):
        names, rows = reading.table(path, *_TEXT_COLUMNS)
        yield from (
            _entry(dict(zip(map(str.lower, names), cells, strict=True)), path, number) for number, cells in rows
        )
    else:
        for number, line in reading.lines(path):
            text = line.rstrip()
            if text and not text.lstrip().startswith("#") and text.strip().lower() not in _TEXT_COLUMNS:
                # A spreadsheet quotes a cell that has a comma. Spaces keep the columns where they were.
                yield Entry(number, f" {text[1:-1]}" if text[0] == text[-1] == '"' else text)


def _entry(fields: dict[str, Any], path: Path, number: int) -> Entry:
    text = next((fields[name] for name in _TEXT_COLUMNS if name in fields), None)
    if not isinstance(text, str):
        raise InputError(f'{path}:{number}: expected a "statement" or a "text", or FOLIO\'s "premises-FOL".')
    return Entry(number, text, str(fields["rule"]) if fields.get("rule") else None)


def check(path: Path, seconds: float = SECONDS) -> Iterator[dict[str, Any]]:
    """One result for each statement. `ok` is false for those that need the user's attention."""
    for entry in entries(path):
        if isinstance(entry, Entry):
            yield _of_statement(entry.line, entry.text, seconds)
        elif entry[1].conclusion:
            yield _of_folio_row(*entry, seconds)
        else:  # premises alone claim nothing, so only their syntax can be at fault
            results = (_of_statement(entry[0], text, seconds) for text in entry[1].premises)
            yield from (result | {"ok": result["verdict"] != "malformed"} for result in results)


def _of_statement(line: int, text: str, seconds: float) -> dict[str, Any]:
    try:
        statement = parse(text)
    except Malformed as error:
        return _malformed(line, text, error)
    verdict, counter_example = prove(statement, seconds)
    result = {"line": line, "verdict": verdict, "ok": verdict == "valid", "text": text.strip()}
    result["read_as"] = show(statement)
    if verdict == "unknown":
        return result | {"cause": f"no verdict within {seconds:g} seconds"}
    return result | ({"counter_example": counter_example} if counter_example else {})


def _malformed(line: int, text: str, error: Malformed) -> dict[str, Any]:
    shown = text.strip()[:500]
    return {
        "line": line,
        "verdict": "malformed",
        "ok": False,
        "text": shown,
        "column": error.column,
        "cause": str(error),
    }


def _of_folio_row(line: int, row: FolioRow, seconds: float) -> dict[str, Any]:
    formulas = []
    for text in [*row.premises, row.conclusion or ""]:
        try:
            formulas.append(parse_formula(text))
        except Malformed as error:
            return _malformed(line, text, error) | {"label": row.label}
    *premises, conclusion = formulas
    follows, refuted = (prove(Statement(tuple(premises), (c,)), seconds) for c in (conclusion, negation(conclusion)))
    outcomes = {("valid", "invalid"): "True", ("invalid", "valid"): "False", ("invalid", "invalid"): "Uncertain"}
    verdict = outcomes.get((follows.verdict, refuted.verdict), "unknown")
    result = {"line": line, "verdict": verdict, "ok": True, "text": row.conclusion, "label": row.label}
    if verdict == "unknown":
        clash = follows.verdict == refuted.verdict == "valid"
        cause = "the premises contradict each other" if clash else f"no verdict within {seconds:g} seconds"
        return result | {"ok": False, "cause": cause}
    if row.label not in (None, verdict):
        result |= {"ok": False, "cause": f"disagrees with the label {row.label}"}
    return result | ({"counter_example": follows.counter_example} if follows.counter_example else {})


def statements_set(path: Path, notes: list[str]) -> EvalSet:
    """A user's statements as a test set. Malformed ones go to `notes`."""
    examples = []
    for found in entries(path):
        if isinstance(found, Entry):
            own = [found]
        else:
            own = [Entry(found[0], text) for text in [*found[1].premises, found[1].conclusion] if text]
        for line, text, rule in own:
            try:
                parse(text)
            except Malformed as error:
                notes.append(f"{path}:{line}: left out a malformed statement, {error}.")
                continue
            text = text.strip()
            if re.search(r"[-=]>|\|[=-]|[~&|!]|\b(forall|exists|not|and|or)\b", text):
                notes.append(
                    f"{path}:{line}: scored as typed. The corpus has only the signs ¬ ∧ ∨ → ↔ ⊨ ∀ ∃ for these."
                )
            examples.append(Example(text, rule, tuple(marks(text)), (links(text) or [0])[0]))
    if not examples:
        raise InputError("\n".join([*notes[:5], f"{path}: there are no well-formed statements."]))
    return EvalSet("statements", examples)
