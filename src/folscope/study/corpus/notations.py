"""How the study's corpus is written down. Schemas, words and splits are the same in every notation."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

from folscope import progress
from folscope.data.tokenizer import Codec, english_codec, logic_codec
from folscope.errors import InputError
from folscope.logic.english import parsing
from folscope.logic.english.phrases import name_of, phrase_of
from folscope.logic.english.saying import TooDeep, can_say, say
from folscope.logic.english.wordings import HELD_OUT, TRAINED, grammar
from folscope.logic.syntax.parser import parse, prompt_length
from folscope.store.corpus_folder import ENGLISH_FORMAT, FORMULAS, FORMULAS_FORMAT, SHARDS
from folscope.store.evalset import STANDARD_SETS, EvalSet, TextExample, standard_set
from folscope.store.shards import end_to_end
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.filling import Draw, Filler
from folscope.study.corpus.lexicon import Lexicon
from folscope.study.corpus.mixture import Mixture, rows_where
from folscope.study.corpus.schema import TOO_DEEP, TRAIN

# A placeholder is no built-in word, so it is said in the plain wording.
_PLACE = re.compile(r"(?:(has)|does not have) the (?:property (P\d+)|relation (R\d+) to)|\bC(\d+)\b")
_SAMPLES_OF_A_RULE = 600
_TOGETHER = {"pairs": 2, "contrasts": 4}  # examples that are compared, and so share a wording
_IN_NEW_WORDINGS = {"validation": "new-wordings", "conclusions": "conclusions-new-wordings"}


class Formulas:
    """Examples are their schemas' own text, filled with words."""

    format = FORMULAS_FORMAT
    shard_folders: tuple[str, ...] = (SHARDS,)  # the first holds formulas, and SHARDS what is trained on

    def codec(self, words: Lexicon, vocabulary: int) -> Codec:
        return logic_codec(words.words, vocabulary)

    def notes(self, config: CorpusConfig) -> list[str]:
        return []

    def with_unusable_marked(self, schemas: pa.Table) -> pa.Table:
        return schemas

    def mixture_and_lengths(self, mixture: Mixture, filler: Filler, seed: int) -> tuple[Mixture, np.ndarray]:
        """Return the rules that can be written, and the mean number of tokens in each schema's examples."""
        return mixture, filler.expected_lengths()

    def tokens(self, filler: Filler, draw: Draw, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the examples end to end, and their lengths, for each of `shard_folders`."""
        yield filler.tokens(draw)

    def test_sets(self, of_formulas: list[EvalSet], seed: int) -> list[EvalSet]:
        return of_formulas

    def for_manifest(self, filler: Filler) -> dict[str, Any]:
        return {}

    def prompt_length(self, text: str) -> int:
        return prompt_length(text)


class English(Formulas):
    """Examples are sentences. Their formulas are stored beside them."""

    format = ENGLISH_FORMAT
    shard_folders = (FORMULAS, SHARDS)

    def codec(self, words: Lexicon, vocabulary: int) -> Codec:
        """Learn a tokenizer from the lexicon's phrases and the grammar's own."""
        phrases = []
        for predicates, relations, names in (words.trained, words.untrained):
            for arity, of_arity in [(1, predicates), (2, relations)]:
                phrases += [f" {text}" for word in of_arity for text in (word, *phrase_of(word, arity))]
            phrases += [f" {name} {name_of(name)}" for name in names]
        texts = (row.texts[wording] for rows in grammar().values() for row in rows for wording in TRAINED)
        of_grammar = [" " + re.sub(r" ?\{\w+\}", "", text).strip() for text in dict.fromkeys(texts)]
        return english_codec(phrases, of_grammar, vocabulary)

    def notes(self, config: CorpusConfig) -> list[str]:
        if config.lexicon is None:
            return []
        return [f'{config.lexicon}: a word that is not built in is said as "has the property WORD".']

    def with_unusable_marked(self, schemas: pa.Table) -> pa.Table:
        splits = [
            split if can_say(parse(text)) else TOO_DEEP
            for text, split in zip(schemas["text"].to_pylist(), schemas["split"].to_pylist(), strict=True)
        ]
        return schemas.set_column(schemas.column_names.index("split"), "split", [splits])

    def mixture_and_lengths(self, mixture: Mixture, filler: Filler, seed: int) -> tuple[Mixture, np.ndarray]:
        """Share out all the tokens among the rules that have a schema left."""
        schemas = filler.schemas
        left = set(schemas["rule"].take(rows_where(schemas, split=TRAIN, written=False)).to_pylist())
        shares = {rule: share for rule, share in mixture.shares.items() if rule in left}
        if not shares:
            raise InputError("corpus.notation: every trained rule is too deeply nested for English.")
        rules = replace(mixture, shares={rule: share / sum(shares.values()) for rule, share in shares.items()})
        counts = ", ".join(f"{rule} {count:,}" for rule, count in _too_deep_by_rule(filler.schemas).items())
        progress.say(f"Schemas too deeply nested for English, and left out: {counts or 'none'}.")
        return rules, _english_lengths(filler, list(rules.shares), seed)

    def tokens(self, filler: Filler, draw: Draw, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield filler.tokens(draw)
        yield _english_tokens(filler, draw, rng)

    def test_sets(self, of_formulas: list[EvalSet], seed: int) -> list[EvalSet]:
        return list(_english_sets(of_formulas, seed))

    def for_manifest(self, filler: Filler) -> dict[str, Any]:
        return {"too_deep": _too_deep_by_rule(filler.schemas)}

    def prompt_length(self, text: str) -> int:
        return parsing.read(text).prompt


NOTATIONS = {"plain": Formulas(), "study": Formulas(), "english": English()}


def _too_deep_by_rule(schemas: pa.Table) -> dict[str, int]:
    counts = schemas["rule"].take(rows_where(schemas, split=TOO_DEEP)).value_counts().to_pylist()
    return {row["values"]: row["counts"] for row in counts}


@lru_cache(100_000)
def _said(schema: str, wording: int) -> str:
    return say(parse(schema), wording)


def _filled(filler: Filler, sentences: str, words: list[int]) -> str:
    def phrase(place: re.Match[str]) -> str:
        is_affirmed, predicate, relation, constant = place.groups()
        if constant:
            name = name_of(filler.word(f"c{constant}", words))
            begins_sentence = not place.start() or sentences.endswith(". ", 0, place.start())
            return name[0].upper() + name[1:] if begins_sentence else name
        said = phrase_of(filler.word(predicate or relation, words), 1 if predicate else 2)
        return said.affirmed if is_affirmed else said.denied

    return _PLACE.sub(phrase, sentences)


def _english_tokens(filler: Filler, draw: Draw, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the examples' tokens end to end, and their lengths. Each is in one of the trained wordings."""
    wordings = rng.choice(TRAINED, len(draw.schemas)).tolist()
    rows = filler.schemas.take(draw.schemas).select(["text", "written"]).to_pylist()
    texts = [
        _said(row["text"], wording) if row["written"] else _filled(filler, _said(row["text"], wording), words)
        for row, words, wording in zip(rows, draw.words.tolist(), wordings, strict=True)
    ]
    return end_to_end(filler.codec.encode(texts), filler.codec.end, filler.codec.size)


def _english_lengths(filler: Filler, rules: Sequence[str], seed: int) -> np.ndarray:
    """Estimate the mean number of tokens in each trained schema's examples, from a sample."""
    rng, lengths = np.random.default_rng([seed, 4]), np.zeros(len(filler.schemas))
    for rows in [rows_where(filler.schemas, rule=rule, split=TRAIN) for rule in rules]:
        draw = filler.draw(rng, np.repeat(rows, -(-_SAMPLES_OF_A_RULE // len(rows))), withheld=None)
        _, sizes = _english_tokens(filler, draw, rng)
        lengths[rows] = sizes.reshape(len(rows), -1).mean(1)
    return lengths


def _english_sets(of_formulas: Iterable[EvalSet], seed: int) -> Iterator[EvalSet]:
    """Translate each set under its own name. Some also come as formulas, and some in the held-out wording."""
    for one in of_formulas:
        if one.description.family == "nesting":  # it is about brackets
            yield one
            continue
        pairs = list(_translated(one, TRAINED, Random(f"{seed}/{one.name}/wordings")))
        yield standard_set(one.name, [english for _, english in pairs], "english")
        if name := _IN_NEW_WORDINGS.get(one.name):
            reworded = _translated(one, [HELD_OUT], Random(f"{seed}/{name}/wordings"))
            yield standard_set(name, [english for _, english in reworded], "english")
        if f"formulas-{one.name}" in STANDARD_SETS:
            yield standard_set(f"formulas-{one.name}", [formula for formula, _ in pairs], "plain")


def _translated(one: EvalSet, wordings: Sequence[int], rng: Random) -> Iterator[tuple[TextExample, TextExample]]:
    size = _TOGETHER.get(one.description.family, 1)
    for first in range(0, len(one.examples), size):
        group, wording = one.examples[first : first + size], rng.choice(wordings)
        with suppress(TooDeep):
            yield from [(example, _in_english(example, wording)) for example in group]


def _in_english(example: TextExample, wording: int) -> TextExample:
    text, alternatives = say(parse(example.text), wording), []
    for other in example.alternatives:
        with suppress(TooDeep):
            alternatives.append(say(parse(other), wording))
    _, spans, prompt = parsing.read(text) if example.spans or example.prompt else (None, (), 0)
    return example._replace(
        text=text, spans=spans if example.spans else (), prompt=prompt, alternatives=tuple(alternatives)
    )
