"""The words that fill schemas: predicates, two-place relations and names."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from folscope.errors import InputError
from folscope.logic.english.phrases import WORDS
from folscope.logic.formula import Atom, Statement, atoms, free_terms
from folscope.logic.syntax.parser import Malformed, parse_formula
from folscope.store import reading
from folscope.study.corpus.corpus_config import CorpusConfig

KIND_NAMES = ("predicates", "relations", "names")
PREDICATE, RELATION, NAME = range(3)
FEWEST = 16  # of each kind for training, and as many again for the set new-names
_SUFFIXES = (".txt", ".csv", ".tsv")
_OF_LOGIC = {"not", "and", "or", "xor", "xnor", "implies", "iff", "forall", "exists", "true", "false"}
_MAX_WORD = 100
_HEADER_WITHIN = 5
_WORD_COLUMNS = ("word", "name", "symbol", "constant", "term", "lemma")
_ABOUT_WORDS = {"meaning", "description", "definition", "gloss", "arity", "note", "comment", "count", "frequency", "id"}
_ENTRY = re.compile(r"(?:[^,;\t|()]|\([^()]*\)|[()])+")
BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_VARIABLE = re.compile(r"[u-z]\d*")


@dataclass(frozen=True)
class Pool:
    """The words that can fill one kind of place: `Lexicon.words[start:stop]`. Without `chances`, all are as likely."""

    start: int
    stop: int
    chances: np.ndarray | None = None

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if self.chances is None:
            return rng.integers(self.start, self.stop, count)
        return self.start + rng.choice(len(self.chances), count, p=self.chances)


@dataclass(frozen=True)
class Lexicon:
    """A corpus's words. `trained` and `untrained` each have the predicates, relations and names, in that order."""

    trained: tuple[list[str], ...]
    untrained: tuple[list[str], ...]
    notes: list[str]
    zipf: float = 0.0

    @property
    def words(self) -> list[str]:
        return [word for kind in self.trained + self.untrained for word in kind]

    def pool(self, kind: int, trained: bool = True) -> Pool:
        """Return the words of one kind. Under Zipf's law, the trained word of rank r has a weight of r ** -zipf."""
        lists = self.trained + self.untrained
        place = kind if trained else len(self.trained) + kind
        start, size = sum(map(len, lists[:place])), len(lists[place])
        if not (trained and self.zipf):
            return Pool(start, start + size)
        weights = np.arange(1, size + 1) ** -self.zipf
        return Pool(start, start + size, weights / weights.sum())


def lexicon(config: CorpusConfig) -> Lexicon:
    """Read the words that a config names, and hold some back from training."""
    notes: list[str] = []
    built_in = _read(WORDS, notes)
    listed = _read(config.lexicon, notes) if config.lexicon else built_in
    if not listed[PREDICATE] and not listed[RELATION]:
        raise InputError("\n".join([*notes[:5], f"{config.lexicon}: no predicates. Write them as Bird(x) or Bird."]))
    used = {word for kind in listed for word in kind}
    limits = (config.predicates, config.predicates and max(FEWEST, config.predicates // 16), config.names)
    trained, untrained = [], []
    for kind, words, spare, limit in zip(KIND_NAMES, listed, built_in, limits, strict=True):
        if len(words) < 2 * FEWEST:
            notes.append(f"{config.lexicon}: has {len(words)} {kind}; built-in ones make that up to {2 * FEWEST}.")
            words = [*words, *(word for word in spare if word not in used)][: 2 * FEWEST]
        if limit is not None and limit < FEWEST:
            raise InputError(f"corpus.{kind} = {limit}: statements need at least {FEWEST}.")
        count = min(limit or len(words), len(words) - max(FEWEST, len(words) // 10))
        trained.append(words[:count])
        untrained.append(words[count:][: max(FEWEST, count // 9 + 1)])
    return Lexicon(tuple(trained), tuple(untrained), notes, config.zipf)


def files(path: Path) -> list[Path]:
    return sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES) if path.is_dir() else [path]


def _read(path: Path, notes: list[str]) -> list[list[str]]:
    """Read the words of each kind, in an order that is mixed but does not depend on the files' own."""
    kinds: dict[str, int] = {}
    for file in files(path):
        lines = _lines_of(file)
        of_names = "names" in re.split(r"[\W_]", file.stem.lower())
        bare = not any(re.search(r"\w\([^()]+\)", line) for _, line in lines)
        for number, line in lines:
            for entry in entries(line):
                try:
                    for word, kind in [(_checked(entry), NAME)] if of_names else words_in(entry, bare):
                        if kind == NAME and not is_word(word):
                            notes.append(f'{file}:{number}: kept {entry} but not its constant: "{word}" is not a name.')
                        elif word in kinds and NAME not in (kind, kinds[word]):
                            how = "a repeat" if kind == kinds[word] else "also listed with another number of arguments"
                            notes.append(f'{file}:{number}: left out "{entry}": {how}.')
                        elif kind != NAME or word not in kinds:
                            kinds[word] = kind
                except ValueError as error:
                    notes.append(f'{file}:{number}: left out "{entry[:60]}": {error}.')
    ordered = sorted(kinds, key=lambda word: (zlib.crc32(word.encode()), word))
    return [[word for word in ordered if kinds[word] == kind] for kind in range(3)]


def _lines_of(file: Path) -> list[tuple[int, str]]:
    """Return a file's numbered lines or, if it is a table with a header, only the cells that hold words."""
    lines = [(number, line) for number, line in reading.lines(file) if not line.lstrip().startswith("#")]
    filled = [(number, line) for number, line in lines if line.strip(' \t,;"')]
    for place, (number, line) in enumerate(filled[:_HEADER_WITHIN]):
        cells = list(map(_singular, entries(line)))
        if place == 0 and cells in (["predicate"], ["word"], ["name"]) and file.suffix.lower() != ".txt":
            return filled[1:]
        columns: list[str] = [name for name in ("predicate", "relation") if name in cells]
        if not columns and set(cells) & _ABOUT_WORDS:
            columns = [name for name in _WORD_COLUMNS if name in cells][:1]
        is_plain_list = file.suffix.lower() == ".txt" and not set(cells) & _ABOUT_WORDS and cells[:1] != ["predicate"]
        if columns and len(cells) > 1 and not is_plain_list:
            return _cells_under(file, columns, iter([row for row in reading.lines(file) if row[0] >= number]))
        if re.search(r"\w\([^()]+\)", line):
            break
    return lines


def _singular(name: str) -> str:
    return re.sub("(?<!s)s$", "", name.lower())


def _cells_under(file: Path, columns: list[str], lines: reading.Lines) -> list[tuple[int, str]]:
    """Return the cells of some columns. A bare word gets its arguments from `arity`, or from being a `relation`."""
    names, rows = reading.table(file, *columns, *(f"{name}s" for name in columns), source=lines)
    of_names = "names" in re.split(r"[\W_]", file.stem.lower())
    cells = []
    for number, row in rows:
        by_name = dict(zip(map(_singular, names), row, strict=True))
        for column in columns:
            word = by_name.get(column, "")
            arity = by_name.get("arity", "").removesuffix(".0") or ("2" if column == "relation" else "1")
            arguments = {"1": "(x)", "2": "(x, y)"}.get(arity, "(x, y, z)")
            if word and not word.startswith("#"):
                cells.append((number, word if "(" in word or of_names else word + arguments))
    return cells


def entries(line: str) -> list[str]:
    cells = (entry.strip().strip('"`').strip() for entry in _ENTRY.findall(BULLET.sub("", line)))
    return [entry for entry in cells if entry]


def words_in(entry: str, bare: bool = False) -> Iterator[tuple[str, int]]:
    """Yield the predicate or relation of an entry such as `Likes(x, tea)`, then its constants."""
    match = re.fullmatch(r"([^()]+?)\s*\((.*)\)\.?", entry)
    if match is None and not bare:
        raise ValueError("expected a predicate with its arguments, such as Bird(x)")
    name, terms = (match[1], [term.strip() for term in re.split("[,;]", match[2])]) if match else (entry, ["x"])
    if len(terms) > 2 or "[" in entry:
        raise ValueError("only predicates of one or two arguments are used")
    yield _checked(name), len(terms) - 1
    yield from ((term, NAME) for term in terms if len(term) > 1 and not _VARIABLE.fullmatch(term))


def words_of(statement: Statement) -> set[str]:
    """Return a statement's predicates, relations and names."""
    terms = set().union(*map(free_terms, statement.formulas))
    return set(filter(is_word, terms | {atom.name for atom in atoms(*statement.formulas)}))


def _checked(word: str) -> str:
    if _VARIABLE.fullmatch(word):
        raise ValueError("the letters u to z are variables")
    if not is_word(word):
        raise ValueError("a word needs a letter or digit at each end and no spaces, and must not be one of logic's own")
    return word


def is_word(word: str) -> bool:
    """Say whether a word can fill a schema. Letters or digits at both ends keep its tokens the same everywhere."""
    if not 0 < len(word) <= _MAX_WORD or not (word[0] + word[-1]).isalnum() or _VARIABLE.fullmatch(word):
        return False
    if word.isascii() and word.isalpha():
        return word.lower() not in _OF_LOGIC
    try:
        return parse_formula(f"{word}({word})") == Atom(word, (word,))
    except Malformed:
        return False
