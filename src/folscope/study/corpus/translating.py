"""An English corpus: the same schemas and words as a plain one, in sentences."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from folscope.errors import InputError
from folscope.logic.english.phrases import name_of, phrase_of
from folscope.logic.english.saying import can_say, say
from folscope.logic.english.wordings import TRAINED, grammar
from folscope.logic.syntax.parser import parse
from folscope.store.shards import end_to_end
from folscope.study.corpus.filling import Draw, Filler
from folscope.study.corpus.lexicon import Lexicon
from folscope.study.corpus.mixture import Mixture
from folscope.study.corpus.quotas import rows_where
from folscope.study.corpus.schema import TOO_DEEP, TRAIN

# A placeholder is no built-in word, so it is said in the plain wording.
_PLACE = re.compile(r"(?:(has)|does not have) the (?:property (P\d+)|relation (R\d+) to)|\bC(\d+)\b")
_SAMPLES_OF_A_RULE = 600


def with_too_deep_marked(schemas: pa.Table) -> pa.Table:
    splits = [
        split if can_say(parse(text)) else TOO_DEEP
        for text, split in zip(schemas["text"].to_pylist(), schemas["split"].to_pylist(), strict=True)
    ]
    return schemas.set_column(schemas.column_names.index("split"), "split", [splits])


def sayable(mixture: Mixture, schemas: pa.Table) -> Mixture:
    """Share out all the tokens among the rules that have a schema left."""
    left = set(schemas["rule"].take(rows_where(schemas, split=TRAIN, written=False)).to_pylist())
    shares = {rule: share for rule, share in mixture.shares.items() if rule in left}
    if not shares:
        raise InputError("corpus.notation: every trained rule is too deeply nested for English.")
    return replace(mixture, shares={rule: share / sum(shares.values()) for rule, share in shares.items()})


def too_deep_counts(schemas: pa.Table) -> dict[str, int]:
    """Count, by rule, the schemas that are too deeply nested for English."""
    counts = schemas["rule"].take(rows_where(schemas, split=TOO_DEEP)).value_counts().to_pylist()
    return {row["values"]: row["counts"] for row in counts}


def english_words(lexicon: Lexicon) -> tuple[list[str], list[str]]:
    """Return the lexicon's phrases and the grammar's own, for a tokenizer to learn from."""
    phrases = []
    for predicates, relations, names in (lexicon.trained, lexicon.untrained):
        for arity, words in [(1, predicates), (2, relations)]:
            phrases += [f" {text}" for word in words for text in (word, *phrase_of(word, arity))]
        phrases += [f" {name} {name_of(name)}" for name in names]
    texts = (row.texts[wording] for rows in grammar().values() for row in rows for wording in TRAINED)
    return phrases, [" " + re.sub(r" ?\{\w+\}", "", text).strip() for text in dict.fromkeys(texts)]


@lru_cache(100_000)
def _said(schema: str, wording: int) -> str:
    return say(parse(schema), wording)


def english_texts(filler: Filler, draw: Draw, wordings: Sequence[int]) -> list[str]:
    rows = filler.schemas.take(draw.schemas).select(["text", "written"]).to_pylist()
    return [
        _said(row["text"], wording) if row["written"] else _filled(filler, _said(row["text"], wording), words)
        for row, words, wording in zip(rows, draw.words.tolist(), wordings, strict=True)
    ]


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


def english_tokens(filler: Filler, draw: Draw, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the examples' tokens end to end, and their lengths. Each is in one of the trained wordings."""
    texts = english_texts(filler, draw, rng.choice(TRAINED, len(draw.schemas)).tolist())
    return end_to_end(filler.codec.encode(texts), filler.codec.end, filler.codec.size)


def english_lengths(filler: Filler, rules: Sequence[str], seed: int) -> np.ndarray:
    """Estimate the mean number of tokens in each trained schema's examples, from a sample."""
    rng, lengths = np.random.default_rng([seed, 4]), np.zeros(len(filler.schemas))
    for rows in [rows_where(filler.schemas, rule=rule, split=TRAIN) for rule in rules]:
        draw = filler.draw(rng, np.repeat(rows, -(-_SAMPLES_OF_A_RULE // len(rows))), withheld=None)
        _, sizes = english_tokens(filler, draw, rng)
        lengths[rows] = sizes.reshape(len(rows), -1).mean(1)
    return lengths
