"""How the study's corpus is written down. Schemas, words and splits are the same in every notation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from folscope.data.tokenizer import Codec, english_codec, logic_codec
from folscope.logic.english import parsing
from folscope.logic.syntax.parser import prompt_length
from folscope.progress import say
from folscope.store.corpus_folder import ENGLISH_FORMAT, FORMULAS, FORMULAS_FORMAT, SHARDS
from folscope.store.evalset import EvalSet
from folscope.study.corpus import translating
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.filling import Draw, Filler
from folscope.study.corpus.lexicon import Lexicon
from folscope.study.corpus.mixture import Mixture
from folscope.study.testsets.english_sets import english_sets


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
        return english_codec(*translating.english_words(words), vocabulary)

    def notes(self, config: CorpusConfig) -> list[str]:
        if config.lexicon is None:
            return []
        return [f'{config.lexicon}: a word that is not built in is said as "has the property WORD".']

    def with_unusable_marked(self, schemas: pa.Table) -> pa.Table:
        return translating.with_too_deep_marked(schemas)

    def mixture_and_lengths(self, mixture: Mixture, filler: Filler, seed: int) -> tuple[Mixture, np.ndarray]:
        rules = translating.sayable(mixture, filler.schemas)
        counts = ", ".join(f"{rule} {count:,}" for rule, count in translating.too_deep_counts(filler.schemas).items())
        say(f"Schemas too deeply nested for English, and left out: {counts or 'none'}.")
        return rules, translating.english_lengths(filler, list(rules.shares), seed)

    def tokens(self, filler: Filler, draw: Draw, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield filler.tokens(draw)
        yield translating.english_tokens(filler, draw, rng)

    def test_sets(self, of_formulas: list[EvalSet], seed: int) -> list[EvalSet]:
        return list(english_sets(of_formulas, seed))

    def for_manifest(self, filler: Filler) -> dict[str, Any]:
        return {"too_deep": translating.too_deep_counts(filler.schemas)}

    def prompt_length(self, text: str) -> int:
        return parsing.read(text).prompt


NOTATIONS = {"plain": Formulas(), "study": Formulas(), "english": English()}
