"""Test sets from files: FOLIO (Han et al. 2022), LogicBench (Parmar et al. 2024) and a user's own statements."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from urllib.parse import quote

from folscope.errors import InputError
from folscope.logic.english import parsing
from folscope.logic.formula import Statement
from folscope.logic.inputs import tptp
from folscope.logic.inputs.statement_files import Entry, FolioRow, entries, folio_row
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax.parser import Malformed, links, marks, parse, parse_formula, prompt_length
from folscope.logic.syntax.printer import Notation, show
from folscope.progress import say
from folscope.store import reading
from folscope.store.config_files import DOWNLOAD
from folscope.store.evalset import EvalSet, TextExample, standard_set

_FOLIO_URL = "https://raw.githubusercontent.com/Yale-LILY/FOLIO/5d7bb84c7edab3fb358e057d2807f19cf5cf5e2d/data/v0.0/"
_LOGICBENCH_URL = (
    "https://raw.githubusercontent.com/Mihir3009/LogicBench/c014153303c98de4d5f09d41c3a235cd869be5c8/data/"
)
_CHECKSUMS = Path(__file__).with_name("checksums.tsv")


def folio_files(path: Path) -> list[Path]:
    return _fetched("folio", _FOLIO_URL) if path == DOWNLOAD else _found(path, "*.jsonl")


def logicbench_files(path: Path) -> list[Path]:
    """Return LogicBench's files, without the `nm_logic` part, which is not classical logic."""
    if path == DOWNLOAD:
        return _fetched("logicbench", _LOGICBENCH_URL)
    return [file for file in _found(path, "**/*.json") if "nm_logic" not in file.relative_to(path).parts]


def _found(path: Path, pattern: str) -> list[Path]:
    files = sorted(path.glob(pattern)) if path.is_dir() else [path]
    if not files or not path.exists():
        raise InputError(f"{path}: {f'holds no {pattern} files' if path.exists() else 'no such file or folder'}.")
    return files


def _fetched(data_set: str, url: str) -> list[Path]:
    import pooch

    files = []
    for _, (owner, name, checksum) in reading.table(_CHECKSUMS, "file")[1]:
        if owner == data_set:
            cache = pooch.os_cache("folscope") / data_set
            try:
                files.append(
                    Path(pooch.retrieve(url + quote(name), checksum, checksum[:16] + Path(name).suffix, cache))
                )
            except (OSError, ValueError) as error:
                raise InputError(f"Could not fetch {url}{name}: {error}. Give the path of a copy instead.") from None
    return files


def _folio_rows(path: Path) -> Iterator[tuple[Path, FolioRow]]:
    for file in folio_files(path):
        for number, fields in reading.json_rows(file):
            yield file, folio_row(fields, file, number)


def folio_set(path: Path, notes: list[str]) -> EvalSet:
    """Read each distinct formula as its annotators wrote it. Malformed ones are listed in `notes`."""
    seen: dict[str, TextExample | None] = {}
    for file, row in _folio_rows(path):
        for text in row.premises + ([row.conclusion] if row.conclusion else []):
            if text not in seen:
                try:
                    parse(text)
                    seen[text] = TextExample(text, spans=tuple(marks(text)))
                except Malformed as error:
                    seen[text] = None
                    notes.append(f'{file}:{row.line}: left out a malformed formula, {error}: "{text[:200]}"')
    if not any(seen.values()):
        raise InputError(f"{path}: there are no well-formed FOLIO formulas.")
    return standard_set("folio", [example for example in seen.values() if example])


def folio_conclusions(path: Path, notation: Notation) -> EvalSet:
    """Read the rows whose conclusion provably follows from their premises, each as one statement."""
    examples = []
    for _, row in _folio_rows(path):
        if row.conclusion and row.label == "True":
            with suppress(Malformed):  # folio_set lists these
                statement = Statement(tuple(map(parse_formula, row.premises)), (parse_formula(row.conclusion),))
                if is_valid(statement):
                    text = show(statement, notation)
                    examples.append(TextExample(text, prompt=links(text)[0]))
    return standard_set("conclusions-folio", examples, notation)


def logicbench_passages(path: Path) -> Iterator[TextExample]:
    for file in logicbench_files(path):
        content = reading.json_value(reading.text(file), file)
        try:
            for row in content.get("data_samples") or content["samples"]:
                yield TextExample(row["context"].strip(), str(content["axiom"]))
        except (AttributeError, KeyError, TypeError):
            raise InputError(f'{file}: not LogicBench: expected "axiom", and "samples" with a "context".') from None


def logicbench_set(path: Path, examples: int, seed: int | None) -> EvalSet:
    if path == DOWNLOAD:
        say("The download is a part of LogicBench: 20 of its 51 classical files. A clone gives another test set.")
    passages = list({example.text: example for example in logicbench_passages(path) if example.text}.values())
    if not passages:
        raise InputError(f"{path}: there are no LogicBench passages.")
    return standard_set("logicbench", Random(f"{seed}/logicbench").sample(passages, min(examples, len(passages))))


def statements_set(path: Path, notes: list[str]) -> EvalSet:
    """Read a user's statements as a test set. Malformed ones are left out, and listed in `notes`."""
    examples = []
    for entry in entries(path):
        if isinstance(entry, tptp.Problem):
            raise InputError(f"{path}: this is TPTP. Statements are scored as typed, so use the corpus's notation.")
        if isinstance(entry, Entry):
            lines = [entry]
        else:
            lines = [Entry(entry.line, text) for text in [*entry.premises, entry.conclusion] if text]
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
