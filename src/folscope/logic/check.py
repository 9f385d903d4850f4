"""Verdicts on a user's statements, and on FOLIO's rows."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from folscope.logic.doubts import Source, other_readings
from folscope.logic.formula import Statement, negation
from folscope.logic.parser import Malformed
from folscope.logic.printer import show
from folscope.logic.prover import prove
from folscope.logic.reader import MalformedText, Read, read, read_together
from folscope.logic.spellings import ENTAILS
from folscope.logic.statement_files import Entry, Fields, FolioRow, entries

_AGREES_WITH = {  # the verdicts that agree with other data sets' labels
    "Valid": ["True"],
    "Invalid": ["False", "Uncertain"],
    "Entailment": ["True"],
    "Contradiction": ["False"],
    "Neutral": ["Uncertain"],
}


def check(path: Path, seconds: float, fields: Fields) -> Iterator[dict[str, Any]]:
    """One result for each statement. `ok` is false for those that need the user's attention."""
    for entry in entries(path, fields):
        if isinstance(entry, Entry):
            yield _of_statement(entry.line, entry.text, seconds)
        elif entry[1].conclusion:
            yield _of_folio_row(*entry, seconds)
        else:  # premises alone claim nothing, so only their syntax can be at fault
            results = (_of_statement(entry[0], text, seconds) for text in entry[1].premises)
            yield from (result | {"ok": result["verdict"] != "malformed"} for result in results)


def _of_statement(line: int, text: str, seconds: float) -> dict[str, Any]:
    try:
        reading = read(text)
    except Malformed as error:
        return _malformed(line, text, error)
    verdict, counter_example = prove(reading.statement, seconds)
    result = {"line": line, "verdict": verdict, "ok": verdict == "valid", "text": text.strip()}
    result |= {"read_as": show(reading.statement)} | _notes([reading])
    if verdict == "unknown":
        return result | {"cause": f"no verdict within {seconds:g} seconds"}
    if verdict == "invalid" and reading.source:
        result |= _if_ambiguous(reading.source, verdict, seconds)
    return result | ({"counter_example": counter_example} if result["verdict"] == "invalid" else {})


def _if_ambiguous(source: Source, verdict: str, seconds: float) -> dict[str, Any]:
    """For a statement that is refuted as we read it. Empty if every other reading is refuted too."""
    for statement, conventions in other_readings(source).items():
        if (other := prove(statement, seconds).verdict) != "invalid":
            usual, rival = show(source.statement()), show(statement)
            return {
                "verdict": "ambiguous",
                "ok": False,
                "cause": f"{verdict} as {usual}, but {other} as {rival}, if {conventions}",
                "readings": [{"read_as": usual, "verdict": verdict}, {"read_as": rival, "verdict": other}],
            }
    return {}


def _notes(readings: list[Read]) -> dict[str, Any]:
    notes = [note for reading in readings for note in reading.notes]
    return {"notes": notes} if notes else {}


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


def _as_premises(text: str) -> str:
    """One cell may list several, with commas."""
    return f"{text.rstrip('. ')} ⊨ ⊤" if read(text).statement.premises else text


def _as_one_source(readings: list[Read]) -> Source | None:
    """A row's premises and conclusion as one statement, unless some are in English or it is too long for one."""
    *premises, conclusion = sources = [reading.source for reading in readings]
    if conclusion is None or None in sources:
        return None
    listed = ", ".join(ENTAILS.split(premise.text)[0] for premise in premises if premise)
    source = Source(f"{listed} ⊨ {conclusion.text}", conclusion.dialect)
    with suppress(Malformed):
        source.statement()
        return source
    return None


def folio_statement(row: FolioRow) -> tuple[Statement, list[Read]]:
    """Its premises and conclusion, whose names are read together."""
    readings = read_together([*map(_as_premises, row.premises), row.conclusion or ""])
    *given, asked = (reading.statement for reading in readings)
    for text, statement in zip([*row.premises, row.conclusion or ""], [*given, asked], strict=True):
        if len(statement.conclusions) > 1 or (statement is asked and statement.premises):
            raise MalformedText(Malformed("expected one formula, found premises and a conclusion"), text)
    premises = [formula for statement in given for formula in statement.premises or statement.conclusions]
    return Statement(tuple(premises), asked.conclusions), readings


def _of_folio_row(line: int, row: FolioRow, seconds: float) -> dict[str, Any]:
    try:
        (premises, (conclusion,)), readings = folio_statement(row)
    except MalformedText as error:
        return _malformed(line, error.text, error) | {"label": row.label}
    follows, refuted = (prove(Statement(tuple(premises), (c,)), seconds) for c in (conclusion, negation(conclusion)))
    outcomes = {("valid", "invalid"): "True", ("invalid", "valid"): "False", ("invalid", "invalid"): "Uncertain"}
    verdict = outcomes.get((follows.verdict, refuted.verdict), "unknown")
    result = {"line": line, "verdict": verdict, "ok": True, "text": row.conclusion, "label": row.label} | _notes(
        readings
    )
    if verdict == "unknown":
        clash = follows.verdict == refuted.verdict == "valid"
        cause = "the premises contradict each other" if clash else f"no verdict within {seconds:g} seconds"
        return result | {"ok": False, "cause": cause}
    source = _as_one_source(readings) if verdict != "True" else None
    if source and (ambiguity := _if_ambiguous(source, verdict, seconds)):
        return result | ambiguity
    if row.label and verdict not in _AGREES_WITH.get(row.label, [row.label]):
        result |= {"ok": False, "cause": f"disagrees with the label {row.label}"}
    return result | ({"counter_example": follows.counter_example} if follows.counter_example else {})
