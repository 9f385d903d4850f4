"""Each statement of a user's file, for whatever takes statements as `check` reads them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from folscope.logic.check import folio_statement
from folscope.logic.formula import Statement
from folscope.logic.parser import Malformed
from folscope.logic.reader import read
from folscope.logic.statement_files import Entry, entries


class UserStatement(NamedTuple):
    line: int
    text: str
    statement: Statement | Malformed


def statements_in(path: Path) -> Iterator[UserStatement]:
    """A row of FOLIO's is its premises and its conclusion. One with no conclusion states nothing."""
    for entry in entries(path):
        try:
            if isinstance(entry, Entry):
                yield UserStatement(entry.line, entry.text.strip(), read(entry.text).statement)
            elif entry[1].conclusion:
                yield UserStatement(entry[0], entry[1].conclusion, folio_statement(entry[1])[0])
        except Malformed as error:
            yield UserStatement(entry[0], entry.text if isinstance(entry, Entry) else entry[1].conclusion or "", error)
