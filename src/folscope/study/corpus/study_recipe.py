"""The study's corpus as a task: proved statements over a lexicon, with its many test sets."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pyarrow.parquet as pq

from folscope import deadline
from folscope.data.tokenizer import Codec, gpt2_codec
from folscope.errors import InputError
from folscope.logic.syntax.printer import show
from folscope.progress import track
from folscope.store import contents
from folscope.store.config_files import DOWNLOAD
from folscope.store.corpus_folder import DESCRIPTIONS, SCHEMAS, SETS, SHARDS, TOKENIZER, Corpus
from folscope.store.evalset import EvalSet
from folscope.store.files import sha256, write_json, write_table, write_text
from folscope.store.shards import TokenStream, has_shard, read_shard, shard_files, token_type, write_shard
from folscope.study.corpus.corpus_config import CorpusConfig, EvalConfig
from folscope.study.corpus.filling import Filler
from folscope.study.corpus.inventory import inventory, statements_file, written_schemas
from folscope.study.corpus.lexicon import Lexicon, files, lexicon
from folscope.study.corpus.mixture import Mixture, Quota, mixture, quotas, rule_named
from folscope.study.corpus.notations import NOTATIONS
from folscope.study.corpus.schema import Schema
from folscope.study.testsets import outside
from folscope.study.testsets.bracket_sets import dyck_sets
from folscope.study.testsets.forced_choices import without_trained_twins
from folscope.study.testsets.generated import generated_sets, test_schemas

_SCHEMAS_FOR_WORKERS = 5000  # below this, starting processes costs more than it saves


@dataclass(frozen=True)
class StudyRecipe:
    config: CorpusConfig
    tests: EvalConfig

    @cached_property
    def identity(self) -> dict[str, Any]:
        return _identity(self.config, self.tests)

    @property
    def generator(self) -> str:
        """A hash of the last release that changed what this recipe generates, and the words, rules and tokenizer."""
        inputs = self._inputs
        release = "0.2.0" if self.config.written else "0.1.0"
        parts = release, inputs.lexicon.words, inputs.mixture, inputs.codec.tokenizer.to_str()
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @property
    def format(self) -> int:
        return NOTATIONS[self.config.notation].format

    @property
    def tokens(self) -> int:
        return self.config.tokens

    @property
    def vocabulary(self) -> int:
        return self._inputs.codec.size

    @property
    def bytes_on_disk(self) -> int:
        """The size of the tokens, an index entry for about every 50 of them, and the schemas."""
        tokens = self.tokens * len(NOTATIONS[self.config.notation].shard_folders)
        return int(tokens * (token_type(self.vocabulary).itemsize + 0.16)) + 60 * self.config.random_schemas

    @property
    def notes(self) -> list[str]:
        return self._inputs.notes

    def require_current(self, corpus: Corpus) -> None:
        """Accept any corpus of this identity, which covers all the inputs."""

    def write(self, folder: Path) -> dict[str, Any]:
        return _write(self.config, self.tests, self._inputs, folder)

    @cached_property
    def _inputs(self) -> "_Inputs":
        return _read_inputs(self.config, self.tests)


class _Inputs(NamedTuple):
    """Everything that a build reads from the user, checked before any work starts."""

    mixture: Mixture
    lexicon: Lexicon
    codec: Codec
    written: list[Schema]
    outside: list[EvalSet]
    notes: list[str]


def _read_inputs(config: CorpusConfig, tests: EvalConfig) -> _Inputs:
    rules, words = mixture(config), lexicon(config)
    notes = list(words.notes)
    sets = [outside.folio_set(tests.folio, notes)] if tests.folio else []
    if tests.folio and tests.conclusions:
        sets.append(outside.folio_conclusions(tests.folio, config.signs))
    if tests.logicbench:
        sets.append(outside.logicbench_set(tests.logicbench, tests.sizes(config.tokens).examples, config.seed))
    written = written_schemas(config.written, rules, config.signs, notes, words.untrained) if config.written else []
    notation = NOTATIONS[config.notation]
    notes += notation.notes(config)
    if config.tokenizer_file:
        codec = Codec.load(config.tokenizer_file)
    elif config.tokenizer == "gpt2":
        codec = gpt2_codec()
    else:
        codec = notation.codec(words, config.vocabulary)
    return _Inputs(rules, words, codec, written, sets, notes)


def _identity(config: CorpusConfig, tests: EvalConfig) -> dict[str, Any]:
    """Return what decides the corpus's bytes. A file counts by its content, wherever it lies."""
    listed = {"lexicon": files, "folio": outside.folio_files, "logicbench": outside.logicbench_files}
    listed["written"] = lambda path: [statements_file(path)]
    sections = {"corpus": config.model_dump(mode="json", exclude={"workers"}), "eval": tests.model_dump(mode="json")}
    if config.held_out is not None or config.mixture:  # as the catalogue spells them, and in its order
        rules = mixture(config)
        sections["corpus"]["held_out"] = None if config.held_out is None else list(rules.held_out)
        sections["corpus"]["mixture"] = {
            rule_named(name, rules.rules, ""): share for name, share in config.mixture.items()
        }
    for section, values in zip((config, tests), sections.values(), strict=True):
        for key, path in section:
            if isinstance(path, Path) and path != DOWNLOAD:
                values[key] = "sha256:" + ",".join(sha256(file)[:16] for file in listed.get(key, lambda p: [p])(path))
    return {"task": ["corpus"]} | sections


def _write(config: CorpusConfig, tests: EvalConfig, inputs: _Inputs, folder: Path) -> dict[str, Any]:
    notation, seed = NOTATIONS[config.notation], config.seed or 0
    sizes = tests.sizes(config.tokens)
    write_text(folder / TOKENIZER, inputs.codec.tokenizer.to_str())

    workers = config.workers or (joblib.cpu_count() if config.random_schemas >= _SCHEMAS_FOR_WORKERS else 1)
    if not contents.is_whole(folder / SCHEMAS):
        deadline.reached("The corpus's schemas were being proved, which must fit in one call.")
        table = inventory(config, inputs.mixture, inputs.written, test_schemas(config, tests), workers)
        table = notation.with_unusable_marked(table)
        write_table(folder / SCHEMAS, table, compression="zstd")
    filler = Filler(pq.ParquetFile(folder / SCHEMAS).read().combine_chunks(), inputs.lexicon, inputs.codec)
    rules, lengths = notation.mixture_and_lengths(inputs.mixture, filler, seed)
    plan = quotas(filler.schemas, lengths, rules.shares, config.tokens)
    _check_pieces(filler, config)

    shards = -(-config.tokens // config.shard_tokens)
    deadline.reached("The corpus has its schemas, and was being filled with examples.")
    examples, tokens = np.zeros((2, len(filler.schemas)), np.int64)
    checksums: dict[str, str] = {}
    with ThreadPoolExecutor(min(workers, 8)) as pool:
        try:
            made = pool.map(lambda number: _shard(filler, plan, config, folder, number, shards), range(shards))
            sets = list(generated_sets(filler, plan, config, tests))  # while the threads fill shards
            for number, shard_checksums in enumerate(track(made, "Shards", shards)):
                shard = read_shard(folder / SHARDS, number)
                examples += np.bincount(shard.schemas, minlength=len(examples))
                tokens += np.bincount(shard.schemas, shard.lengths, len(tokens)).astype(np.int64)
                checksums |= shard_checksums
        finally:
            pool.shutdown(cancel_futures=True)

    formulas = TokenStream(folder / notation.shard_folders[0], shards)
    sets = [without_trained_twins(eval_set, inputs.codec, formulas) for eval_set in sets]
    sets = [*notation.test_sets(sets, seed), *inputs.outside]
    sets += dyck_sets(seed, sizes.dyck_strings, tests.dyck_types, tests.dyck_depths, inputs.lexicon.trained[0])
    sets = [eval_set for eval_set in sets if eval_set.examples]
    for eval_set in sets:
        eval_set.save(folder / SETS)
    descriptions = {eval_set.name: eval_set.description.model_dump(exclude_defaults=True) for eval_set in sets}
    write_json(folder / DESCRIPTIONS, descriptions)
    others = [TOKENIZER, SCHEMAS, *(f"{SETS}/{eval_set.name}.parquet" for eval_set in sets)]
    manifest = {
        "tokens": int(tokens.sum()),
        "examples": int(examples.sum()),
        "vocabulary": inputs.codec.size,
        "shards": shards,
        "rules": _rule_counts(rules, filler, examples, tokens),
        "held_out": {name: [show(form) for form in forms] for name, forms in inputs.mixture.held_out.items()},
        "sets": {eval_set.name: len(eval_set.examples) for eval_set in sets},
        "files": checksums | {name: sha256(folder / name) for name in others},
    }
    return manifest | notation.for_manifest(filler)


def _check_pieces(filler: Filler, config: CorpusConfig) -> None:
    rng = np.random.default_rng(0)
    draw = filler.draw(rng, rng.integers(len(filler.schemas), size=200), withheld=None)
    whole = [token for ids in filler.codec.encode(filler.texts(draw)) for token in (*ids, filler.codec.end)]
    if filler.tokens(draw)[0].tolist() != whole:
        raise InputError(f"{config.tokenizer_file}: it merges names with their neighbours. Use a byte-level BPE.")


def _shard(
    filler: Filler, plan: list[Quota], config: CorpusConfig, folder: Path, number: int, shards: int
) -> dict[str, str]:
    notation = NOTATIONS[config.notation]
    places = notation.shard_folders
    if not all(has_shard(folder / place, number) for place in places):
        rng = np.random.default_rng([config.seed or 0, 1, number])
        schemas = rng.permutation(np.concatenate([quota.in_shard(number, shards) for quota in plan]))
        draw = filler.draw(rng, schemas, withheld=False)
        for place, (tokens, lengths) in zip(places, notation.tokens(filler, draw, rng), strict=True):
            write_shard(folder / place, number, tokens, lengths, draw.schemas)
    return {f"{place}/{path.name}": sha256(path) for place in places for path in shard_files(folder / place, number)}


def _rule_counts(rules: Mixture, filler: Filler, examples: np.ndarray, tokens: np.ndarray) -> dict[str, Any]:
    owner = filler.schemas["rule"].to_numpy()
    counts = {}
    for name, share in rules.shares.items():
        of_rule = owner == name
        counts[name] = {
            "share": share,
            "tokens": int(tokens[of_rule].sum()),
            "examples": int(examples[of_rule].sum()),
            "schemas": int(np.count_nonzero(examples[of_rule])),
            "study_examples": rules.rules[name].examples,
        }
    return counts
