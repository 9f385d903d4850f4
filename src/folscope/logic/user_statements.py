"""Each statement of a user's file, for whatever takes statements as `check` reads them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from folscope.logic import tptp
from folscope.logic.check import read_folio_row
from folscope.logic.parser import Malformed
from folscope.logic.reader import Read, read
from folscope.logic.statement_files import Entry, entries


class UserStatement(NamedTuple):
    line: int
    text: str
    reading: Read | Malformed


def statements_in(path: Path) -> Iterator[UserStatement]:
    """A TPTP file is one statement, and so is a row of FOLIO's. A row with no conclusion states nothing."""
    for entry in entries(path):
        if isinstance(entry, tptp.Problem):
            yield UserStatement(entry.line, entry.name, Read(entry.statement, entry.notes))
            continue
        try:
            if isinstance(entry, Entry):
                yield UserStatement(entry.line, entry.text.strip(), read(entry.text))
            elif entry[1].conclusion:
                yield UserStatement(entry[0], entry[1].conclusion, read_folio_row(entry[1]))
        except Malformed as error:
            yield UserStatement(entry[0], entry.text if isinstance(entry, Entry) else entry[1].conclusion or "", error)
