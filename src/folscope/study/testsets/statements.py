"""A user's statements as a test set."""

import re
from pathlib import Path

from folscope.errors import InputError
from folscope.logic.english import parsing
from folscope.logic.inputs import tptp
from folscope.logic.inputs.statement_files import Entry, entries
from folscope.logic.syntax.parser import Malformed, marks, parse, prompt_length
from folscope.store.evalset import EvalSet, TextExample, standard_set


def statements_set(path: Path, notes: list[str]) -> EvalSet:
    """Read a user's statements as a test set. Malformed ones are left out, and listed in `notes`."""
    examples = []
    for entry in entries(path):
        if isinstance(entry, tptp.Problem):
            raise InputError(f"{path}: this is TPTP. Statements are scored as typed, so use the corpus's notation.")
        if isinstance(entry, Entry):
            lines = [entry]
        else:
            lines = [Entry(entry[0], text) for text in [*entry[1].premises, entry[1].conclusion] if text]
        for line, text, rule in lines:
            try:
                if parsing.looks_english(text):
                    _, spans, prompt = parsing.read(text.strip())
                    examples.append(TextExample(text.strip(), rule, spans, prompt))
                    continue
                parse(text)
            except Malformed as error:
                notes.append(f"{path}:{line}: left out a statement that is not in the corpus's notation, {error}.")
                continue
            text = text.strip()
            if re.search(r"[-=]>|\|[=-]|[~&|!]|\b(forall|exists|not|and|or)\b", text):
                notes.append(
                    f"{path}:{line}: scored as typed. The corpus has only the signs ¬ ∧ ∨ → ↔ ⊨ ∀ ∃ for these."
                )
            examples.append(TextExample(text, rule, tuple(marks(text)), prompt_length(text)))
    if not examples:
        raise InputError("\n".join([*notes[:5], f"{path}: there are no well-formed statements."]))
    return standard_set("statements", examples)
