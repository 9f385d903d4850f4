"""The words that fill schemas: predicates, two-place relations and names."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from folscope import reading
from folscope.corpus.config import CorpusConfig
from folscope.errors import InputError
from folscope.logic.formula import Atom
from folscope.logic.parser import Malformed, parse_formula

WORDS = Path(__file__).with_name("words")
KIND_NAMES = ("predicates", "relations", "names")
FEWEST = (16, 16, 16)  # of each kind for training, and as many again for the set new-names
_SUFFIXES = (".txt", ".csv", ".tsv")
_OF_LOGIC = {"not", "and", "or", "xor", "xnor", "implies", "iff", "forall", "exists", "true", "false"}
_MAX_WORD = 100
_ENTRY = re.compile(r"(?:[^,;\t|()]|\([^()]*\)|[()])+")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_VARIABLE = re.compile(r"[u-z]\d*")


@dataclass(frozen=True)
class Lexicon:
    """Each field has the predicates, the relations and the names, in that order."""

    trained: tuple[list[str], ...]
    untrained: tuple[list[str], ...]
    notes: list[str]

    @property
    def words(self) -> list[str]:
        return [word for kind in self.trained + self.untrained for word in kind]


def lexicon(config: CorpusConfig) -> Lexicon:
    notes: list[str] = []
    built_in = _read(WORDS, notes)
    found = _read(config.lexicon, notes) if config.lexicon else built_in
    if not found[0] and not found[1]:
        raise InputError("\n".join([*notes[:5], f"{config.lexicon}: no predicates. Write them as Bird(x) or Bird."]))
    used = {word for kind in found for word in kind}
    limits = (config.predicates, config.predicates and max(FEWEST[1], config.predicates // 16), config.names)
    trained, untrained = [], []
    for kind, words, spare, limit, fewest in zip(KIND_NAMES, found, built_in, limits, FEWEST, strict=True):
        if len(words) < 2 * fewest:
            notes.append(f"{config.lexicon}: has {len(words)} {kind}; built-in ones make that up to {2 * fewest}.")
            words = [*words, *(word for word in spare if word not in used)][: 2 * fewest]
        if limit is not None and limit < fewest:
            raise InputError(f"corpus.{kind} = {limit}: statements need at least {fewest}.")
        count = min(limit or len(words), len(words) - max(fewest, len(words) // 10))
        trained.append(words[:count])
        untrained.append(words[count:][: max(fewest, count // 9 + 1)])
    return Lexicon(tuple(trained), tuple(untrained), notes)


def files(path: Path) -> list[Path]:
    return sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES) if path.is_dir() else [path]


def _read(path: Path, notes: list[str]) -> list[list[str]]:
    """Each kind in an order that is mixed, but does not depend on the files' own."""
    kinds: dict[str, int] = {}
    for file in files(path):
        lines = [(number, line) for number, line in reading.lines(file) if not line.lstrip().startswith("#")]
        of_names = "names" in re.split(r"[\W_]", file.stem.lower())
        bare = not any(re.search(r"\w\([^()]+\)", line) for _, line in lines)
        for number, line in lines:
            for entry in entries(line):
                try:
                    for word, kind in [(_checked(entry), 2)] if of_names else words_in(entry, bare):
                        if kind == 2 and not is_word(word):
                            notes.append(f'{file}:{number}: kept {entry} but not its constant: "{word}" is not a name.')
                        elif word in kinds and 2 not in (kind, kinds[word]):
                            how = "a repeat" if kind == kinds[word] else "also listed with another number of arguments"
                            notes.append(f'{file}:{number}: left out "{entry}": {how}.')
                        elif kind < 2 or word not in kinds:
                            kinds[word] = kind
                except ValueError as error:
                    notes.append(f'{file}:{number}: left out "{entry[:60]}": {error}.')
    ordered = sorted(kinds, key=lambda word: (zlib.crc32(word.encode()), word))
    return [[word for word in ordered if kinds[word] == kind] for kind in range(3)]


def entries(line: str) -> list[str]:
    found = (entry.strip().strip('"`').strip() for entry in _ENTRY.findall(_BULLET.sub("", line)))
    return [entry for entry in found if entry]


def words_in(entry: str, bare: bool = False) -> Iterator[tuple[str, int]]:
    """The predicate or relation of an entry such as `Likes(x, tea)`, then its constants."""
    found = re.fullmatch(r"([^()]+?)\s*\((.*)\)\.?", entry)
    if found is None and not bare:
        raise ValueError("expected a predicate with its arguments, such as Bird(x)")
    name, terms = (found[1], [term.strip() for term in re.split("[,;]", found[2])]) if found else (entry, ["x"])
    if len(terms) > 2 or "[" in entry:
        raise ValueError("only predicates of one or two arguments are used")
    yield _checked(name), len(terms) - 1
    yield from ((term, 2) for term in terms if len(term) > 1 and not _VARIABLE.fullmatch(term))


def _checked(word: str) -> str:
    if _VARIABLE.fullmatch(word):
        raise ValueError("the letters u to z are variables")
    if not is_word(word):
        raise ValueError("a word needs a letter or digit at each end and no spaces, and must not be one of logic's own")
    return word


def is_word(word: str) -> bool:
    """Letters or digits at both ends keep a word's tokens the same wherever it stands."""
    if not 0 < len(word) <= _MAX_WORD or not (word[0] + word[-1]).isalnum() or _VARIABLE.fullmatch(word):
        return False
    if word.isascii() and word.isalpha():
        return word.lower() not in _OF_LOGIC
    try:
        return parse_formula(f"{word}({word})") == Atom(word, (word,))
    except Malformed:
        return False
