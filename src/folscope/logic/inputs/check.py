"""Verdicts on a user's statements, and on FOLIO's rows."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from folscope.logic import formula as f
from folscope.logic.formula import Compound, Statement, negation
from folscope.logic.inputs import tptp
from folscope.logic.inputs.doubts import Source, unrefuted_reading
from folscope.logic.inputs.reader import MalformedText, Read
from folscope.logic.inputs.statement_files import Entry, Fields, FolioRow, UserStatement, entries, read_folio_row
from folscope.logic.solvers.prover import as_formula, prove
from folscope.logic.syntax.parser import Malformed
from folscope.logic.syntax.printer import show

_AGREES_WITH = {  # the verdicts that agree with other data sets' labels
    "Valid": ["True"],
    "Invalid": ["False", "Uncertain"],
    "Entailment": ["True"],
    "Contradiction": ["False"],
    "Neutral": ["Uncertain"],
}


def check(path: Path, seconds: float, fields: Fields) -> Iterator[dict[str, Any]]:
    """Yield a result for each statement of a file. `ok` is false for those that need the user's attention."""
    for entry in entries(path, fields):
        if isinstance(entry, Entry):
            yield _of_statement(UserStatement.of(entry.line, entry.text), seconds)
        elif isinstance(entry, tptp.Problem):
            result = _of_statement(UserStatement(entry.line, entry.name, Read(entry.statement, entry.notes)), seconds)
            yield result | {"status": entry.status(result["verdict"])}
        elif entry.conclusion:
            yield _of_folio_row(entry, seconds)
        else:  # premises alone claim nothing, so only their syntax can be at fault
            results = (_of_statement(UserStatement.of(entry.line, text), seconds) for text in entry.premises)
            yield from (result | {"ok": result["verdict"] != "malformed"} for result in results)


def _of_statement(statement: UserStatement, seconds: float) -> dict[str, Any]:
    line, text, reading = statement
    if isinstance(reading, Malformed):
        return _malformed(line, text, reading)
    verdict, counter_example = prove(reading.statement, seconds)
    result: dict[str, Any] = {"line": line, "verdict": verdict, "ok": verdict == "valid", "text": text.strip()}
    result["read_as"] = show(reading.statement)
    if reading.notes:
        result["notes"] = reading.notes
    if verdict == "unknown":
        return result | {"cause": f"no verdict within {seconds:g} seconds"}
    if verdict == "invalid" and reading.source:
        result |= _if_ambiguous(reading.source, verdict, seconds)
    if result["verdict"] == "invalid":
        result["counter_example"] = _of_refuted_link(reading.statement, seconds) or counter_example
    return result


def _of_refuted_link(statement: Statement, seconds: float) -> str | None:
    """Return a counter-example to the first link of a chain that is refuted in time, with all the chain's names."""
    links, deadline = statement.links, time.monotonic() + seconds
    for number, link in enumerate(links if len(links) > 1 else (), 1):
        if (left := deadline - time.monotonic()) > 0 and prove(link, left).verdict == "invalid":
            names = Compound(f.OR, (f.TRUE, *statement.formulas))  # always holds
            world = prove(Statement((names,), (as_formula(link),)), seconds).counter_example
            return world and f"in link {number}, {world}"
    return None


def _if_ambiguous(source: Source, verdict: str, seconds: float) -> dict[str, Any]:
    """Return the fields that make a refuted statement ambiguous, or none if every other reading is refuted too."""
    if (rival := unrefuted_reading(source, seconds)) is None:
        return {}
    usual = show(source.statement())
    return {
        "verdict": "ambiguous",
        "ok": False,
        "cause": f"{verdict} as {usual}, but {rival.verdict} as {rival.read_as}, if {rival.conventions}",
        "readings": [{"read_as": usual, "verdict": verdict}, {"read_as": rival.read_as, "verdict": rival.verdict}],
    }


def _malformed(line: int, text: str, error: Malformed) -> dict[str, Any]:
    result = {"line": line, "verdict": "malformed", "ok": False, "text": text.strip()[:500]}
    return result | {"column": error.column, "cause": str(error)}


def _of_folio_row(row: FolioRow, seconds: float) -> dict[str, Any]:
    try:
        reading = read_folio_row(row)
    except MalformedText as error:
        return _malformed(row.line, error.text, error) | {"label": row.label}
    premises, (conclusion,) = reading.statement
    follows, refuted = (prove(Statement(premises, (c,)), seconds) for c in (conclusion, negation(conclusion)))
    outcomes = {("valid", "invalid"): "True", ("invalid", "valid"): "False", ("invalid", "invalid"): "Uncertain"}
    verdict = outcomes.get((follows.verdict, refuted.verdict), "unknown")
    result = {"line": row.line, "verdict": verdict, "ok": True, "text": row.conclusion, "label": row.label}
    if reading.notes:
        result["notes"] = reading.notes
    if verdict == "unknown":
        clash = follows.verdict == refuted.verdict == "valid"
        cause = "the premises contradict each other" if clash else f"no verdict within {seconds:g} seconds"
        return result | {"ok": False, "cause": cause}
    if verdict != "True" and reading.source and (ambiguity := _if_ambiguous(reading.source, verdict, seconds)):
        return result | ambiguity
    if row.label and verdict not in _AGREES_WITH.get(row.label, [row.label]):
        result |= {"ok": False, "cause": f"disagrees with the label {row.label}"}
    return result | ({"counter_example": follows.counter_example} if follows.counter_example else {})
