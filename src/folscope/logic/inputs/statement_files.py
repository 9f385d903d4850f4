"""A user's file of statements, or of problems with premises and a conclusion, such as FOLIO's. It is read once."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from folscope.errors import InputError
from folscope.logic.formula import Statement
from folscope.logic.inputs import tptp
from folscope.logic.inputs.doubts import Source
from folscope.logic.inputs.reader import MalformedText, Read, read, read_together
from folscope.logic.inputs.spellings import ENTAILS, split_at_commas
from folscope.logic.syntax.parser import Malformed
from folscope.store import reading
from folscope.store.sections import suggestion

_TEXT_FIELDS = ("statement", "text", "formula", "fol")
_FOLIO = ("premisesfol", "conclusionfol")
_PLAIN = ("premises", "conclusion")
_HEADER_WITHIN = 20
_TABLES = (".csv", ".tsv", ".psv", ".md")
_SIGN = re.compile(r"[¬∧∨→↔⊨∀∃~]|[-=]>|\|[=-]\s|\\[a-z]")
_COMMENT = re.compile(r"(?:  |\t ?)[#%].*")  # after one space, either sign may be meant as an operator
_LABEL = r"-?\d+(?:\.\d+)?|true|false|(?:in)?valid|entailment|contradiction|neutral|uncertain|unknown"
_LABELS = re.compile(rf'(?:([,;\t]) *+"?(?:{_LABEL})"? *+){{1,50}}[,;\t]*$', re.IGNORECASE)


class Fields(NamedTuple):
    """The fields or columns that a user names. With a `conclusion`, the other one holds the premises."""

    statement: str | None = None
    conclusion: str | None = None


class Entry(NamedTuple):
    """The text of one statement in a file, with its rule if the file names one."""

    line: int
    text: str
    rule: str | None = None


class FolioRow(NamedTuple):
    line: int
    premises: list[str]
    conclusion: str | None
    label: str | None


class UserStatement(NamedTuple):
    line: int
    text: str
    reading: Read | Malformed

    @classmethod
    def of(cls, line: int, text: str) -> "UserStatement":
        try:
            return cls(line, text.strip(), read(text))
        except Malformed as error:
            return cls(line, text, error)


def folio_row(row: dict[str, Any], path: Path, number: int, names: tuple[str, str] = _FOLIO) -> FolioRow:
    """Take the premises, the conclusion and the label from a row of FOLIO's, or from one with other `names`."""
    fields = {_key(name): value for name, value in row.items()}
    premises, conclusion, label = (fields.get(key) for key in (*names, "label"))
    if isinstance(premises, str):
        premises = [line for line in premises.splitlines() if line.strip()]
    if not isinstance(premises, list) or not all(isinstance(text, str) for text in [*premises, conclusion or ""]):
        raise InputError(f'{path}:{number}: not a FOLIO row: the premises ("premises-FOL") must be a list of formulas.')
    label = None if label in (None, "") else str(label).strip().capitalize().replace("Unknown", "Uncertain")
    return FolioRow(number, [text.strip() for text in premises], conclusion.strip() if conclusion else None, label)


def entries(path: Path, named: Fields = Fields()) -> Iterator[Entry | tptp.Problem | FolioRow]:  # noqa: B008
    """Yield the entries of TPTP, JSON, a table, or one statement a line. The path - is standard input."""
    if named.conclusion and not named.statement:
        raise InputError("--conclusion needs --field, for the premises.")
    source = (line for line in reading.lines(path, once=True) if not line[1].lstrip().startswith("```"))
    top: list[tuple[int, str]] = []
    filled = 0
    while filled < _HEADER_WITHIN and (more := list(islice(source, 1))):
        top += more
        filled += more[0][1].lstrip()[:1] not in ("", "%")  # a TPTP file may open with any number of comments
    if not any(line.strip() for _, line in top):
        raise InputError(f"{path}: the file is empty.")
    lines = chain(top, source)

    start = "".join(line.strip() for _, line in top)[:200]
    uncommented = "\n".join(line for _, line in top if not line.lstrip().startswith(("%", "#")))
    if path.suffix.lower() in tptp.SUFFIXES or tptp.begins(uncommented):
        if named.statement:
            raise InputError(f"{path}: this is TPTP, which has no fields. Leave out --field.")
        yield tptp.read(path, lines)
    elif re.match(r'\[\s*[{"\]]|\{\s*["}]', start) or path.suffix.lower() in (".jsonl", ".json"):
        for number, row in reading.json_items(path, lines):
            yield from _of_row(row, path, number, named)
    elif header := _header(top, path, named):
        names, rows = reading.table(path, header[1], source=(line for line in lines if line[0] >= header[0]))
        for number, cells in rows:
            if not all(re.fullmatch(r":?-*:?", cell) for cell in cells):  # the rule under a Markdown header
                yield from _of_row(dict(zip(names, cells, strict=True)), path, number, named)
    else:
        have_labels = [bool(_LABELS.search(entry.text)) for entry in _one_a_line(top, named)]
        is_labelled = sum(have_labels) > len(have_labels) / 2
        for entry in _one_a_line(lines, named):
            yield entry._replace(text=_without_labels(entry.text)) if is_labelled else entry


def _key(name: str) -> str:
    """Normalise a field's name, so that premises-FOL is premises_fol."""
    return re.sub(r"[\W_]", "", name).lower()


def _header(top: list[tuple[int, str]], path: Path, named: Fields) -> tuple[int, str] | None:
    """Find the header's line and one of its names. It has no sign of logic, and no statement stands above it."""
    wanted = [_key(named.statement)] if named.statement else [*_TEXT_FIELDS, _FOLIO[0], _PLAIN[0]]
    for number, line in top:
        if line.lstrip().startswith("#") or not line.strip():
            continue
        if _is_logic(_COMMENT.sub("", line)):
            break
        for name in re.split(r"[\t,;|]", line):
            name = " ".join(name.split()).strip('"').lower()
            if _key(name) in wanted and (head := reading.header(line, name)):
                if head[0] == "|" and name == "text" and all(head[1]) and path.suffix.lower() not in _TABLES:
                    _refuse_if_unnamed(named, f"{path}:{number}")
                return number, name
    if named.statement and not any(_key(line) == wanted[0] for _, line in top):
        raise InputError(f'{path}: no header row has a column "{named.statement}".')
    return None


def _refuse_if_unnamed(named: Fields, where: str) -> None:
    if not named.statement:
        raise InputError(f"{where}: this could be a header or a statement. Add --field text, or put it in brackets.")


def _is_logic(line: str) -> bool:
    with suppress(Malformed):
        return bool((_SIGN.search(line) or re.search(r"[&!^]|\|[=-]", line)) and read(line))
    return bool(_SIGN.search(line)) and "|" in line


def _one_a_line(lines: Iterable[tuple[int, str]], named: Fields) -> Iterator[Entry]:
    headers = {_key(named.statement)} if named.statement else set(_TEXT_FIELDS)
    for number, line in lines:
        text = _COMMENT.sub("", line).rstrip()
        if not text.strip(" \t,;") or text.lstrip().startswith(("#", "%")):
            continue
        if _key(text) in headers and not re.search(r"[^\w\s\"-]", text):  # that of a table with one column
            headers = set()
            continue
        if _SIGN.search(text):
            headers = set()
        # A spreadsheet quotes a cell that has a comma. Spaces keep the columns where they were.
        yield Entry(number, f" {text[1:-1]}" if text[0] == text[-1] == '"' and text.count('"') == 2 else text)


def _without_labels(row: str) -> str:
    """Drop the labels after a statement, or after premises and a conclusion, in a table with no header."""
    labels = _LABELS.search(row)
    if labels is None:
        return row
    formulas, separator = row[: labels.start()], labels[1]
    if re.fullmatch(r"(?:[a-z]\b|[&|~>(), ;\t])+", formulas):  # with letters alone, > compares nothing
        formulas = formulas.replace(">", "→")
    is_quoted = separator != "," or '"' in formulas
    cells = next(csv.reader([formulas], delimiter=separator)) if is_quoted and formulas else split_at_commas(formulas)
    if len(cells) == 1 or ENTAILS.search(formulas):
        return ",".join(cells)
    return f"{','.join(cells[:-1])} ⊨ {cells[-1]}"


def _of_row(row: Any, path: Path, number: int, named: Fields) -> Iterator[Entry | FolioRow]:
    where = f"{path}:{number}"
    if isinstance(row, str) and not named.statement:
        yield Entry(number, row)
        return
    if not isinstance(row, dict):
        raise InputError(f"{where}: expected a JSON object, or a statement in quotes.")
    fields = {_key(name): value for name, value in row.items()}
    for name in filter(None, named):
        if _key(name) not in fields:
            raise InputError(f'{where}: there is no field "{name}". {suggestion(name, row)}')
    if named.statement and named.conclusion:
        yield folio_row(row, path, number, (_key(named.statement), _key(named.conclusion)))
    elif _FOLIO[0] in fields and not named.statement:
        yield folio_row(row, path, number)
    elif not named.statement and fields.keys() >= {*_PLAIN} and fields.keys().isdisjoint(_TEXT_FIELDS):
        yield folio_row(row, path, number, _PLAIN)
    else:
        wanted = [_key(named.statement)] if named.statement else _TEXT_FIELDS
        texts = next((fields[name] for name in wanted if name in fields), None)
        texts = texts if isinstance(texts, list) else [texts]
        if not all(isinstance(text, str) for text in texts):
            has = ", ".join(list(row)[:20])
            raise InputError(
                f'{where}: expected text in "{wanted[0]}". It has: {has}. '
                "Name another field with --field, or premises and a conclusion with --field and --conclusion."
            )
        yield from (Entry(number, text, str(fields["rule"]) if fields.get("rule") else None) for text in texts)


def statements_in(path: Path) -> Iterator[UserStatement]:
    """Read each statement of a file. A TPTP file is one, and so is a FOLIO row that has a conclusion."""
    for entry in entries(path):
        if isinstance(entry, Entry):
            yield UserStatement.of(entry.line, entry.text)
        elif isinstance(entry, tptp.Problem):
            yield UserStatement(entry.line, entry.name, Read(entry.statement, entry.notes))
        elif entry.conclusion:
            try:
                yield UserStatement(entry.line, entry.conclusion, read_folio_row(entry))
            except Malformed as error:
                yield UserStatement(entry.line, entry.conclusion, error)


def read_folio_row(row: FolioRow) -> Read:
    """Read a row's premises and conclusion as one statement."""
    readings = read_together([*map(_as_premises, row.premises), row.conclusion or ""])
    *given, asked = (reading.statement for reading in readings)
    for text, statement in zip([*row.premises, row.conclusion or ""], [*given, asked], strict=True):
        if len(statement.conclusions) > 1 or (statement is asked and statement.premises):
            raise MalformedText(Malformed("expected one formula, found premises and a conclusion"), text)
    premises = [formula for statement in given for formula in statement.premises or statement.conclusions]
    notes = [note for reading in readings for note in reading.notes]
    return Read(Statement(tuple(premises), asked.conclusions), notes, _as_one_source(readings))


def _as_one_source(readings: list[Read]) -> Source | None:
    """Join a row's premises and conclusion, unless some are in English or they are too long for one statement."""
    *premises, conclusion = sources = [reading.source for reading in readings]
    if conclusion is None or None in sources:
        return None
    listed = ", ".join(ENTAILS.split(premise.text)[0] for premise in premises if premise)
    source = Source(f"{listed} ⊨ {conclusion.text}", conclusion.dialect)
    with suppress(Malformed):
        source.statement()
        return source
    return None


def _as_premises(text: str) -> str:
    """Mark a cell as premises if it lists several, with commas."""
    return f"{text.rstrip('. ')} ⊨ ⊤" if read(text).statement.premises else text
