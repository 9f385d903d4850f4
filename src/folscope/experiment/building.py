"""Build a corpus folder. Every file is a function of the recipe, so a killed build goes on where it stopped."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pyarrow.parquet as pq

from folscope.corpus import translating
from folscope.corpus.filling import Filler
from folscope.corpus.inventory import inventory
from folscope.corpus.lexicon import Lexicon, files, lexicon
from folscope.corpus.mixture import Mixture, mixture, rule_named
from folscope.corpus.quotas import Quota, quotas
from folscope.corpus.recipe import CorpusConfig
from folscope.corpus.schema import Schema
from folscope.corpus.written import statements_file, written_schemas
from folscope.errors import InputError
from folscope.experiment import deadline
from folscope.experiment.capacity import require_space
from folscope.logic.printer import show
from folscope.progress import say, track
from folscope.settings import differences
from folscope.store import contents
from folscope.store.corpus_folder import (
    CORPUS_FORMAT,
    DESCRIPTIONS,
    FORMULAS,
    FORMULAS_ONLY_FORMAT,
    MANIFEST,
    NOTES,
    RECIPE,
    SCHEMAS,
    SETS,
    SHARDS,
    TOKENIZER,
    Corpus,
)
from folscope.store.evalset import EvalSet
from folscope.store.files import (
    atomic,
    claim,
    is_readable_json,
    read_marker,
    refuse_if_occupied,
    sha256,
    write_json,
    write_text,
)
from folscope.store.shards import TokenStream, has_shard, read_shard, shard_files, token_type, write_shard
from folscope.testsets import outside
from folscope.testsets.contrast_sets import without_trained_twins
from folscope.testsets.dyck_sets import dyck_sets
from folscope.testsets.english_sets import english_sets
from folscope.testsets.generated import generated_sets, test_schemas
from folscope.testsets.sizes import DOWNLOAD, EvalConfig
from folscope.text.tokenizer import Codec, english_codec, gpt2_codec, logic_codec

_SCHEMAS_FOR_WORKERS = 5000  # below this, starting processes costs more than it saves
_NOTES_SHOWN = 20
_ELSEWHERE = "Restore it from a copy, or build in a new folder."


@dataclass(frozen=True)
class Ingredients:
    """Everything that a build reads from the user, checked before any work starts."""

    config: CorpusConfig
    tests: EvalConfig
    mixture: Mixture
    lexicon: Lexicon
    codec: Codec
    written: list[Schema]
    outside: list[EvalSet]
    notes: list[str]

    @property
    def bytes_on_disk(self) -> int:
        """Tokens, an index entry for about every 50 of them, and the schemas."""
        tokens = self.config.tokens * (2 if self.config.is_english else 1)  # English is stored as formulas too
        return int(tokens * (token_type(self.codec.size).itemsize + 0.16)) + 60 * self.config.random_schemas

    @property
    def format(self) -> int:
        return CORPUS_FORMAT if self.config.is_english else FORMULAS_ONLY_FORMAT


def ingredients(config: CorpusConfig, tests: EvalConfig) -> Ingredients:
    rules, words = mixture(config), lexicon(config)
    notes = list(words.notes)
    sets = [outside.folio_set(tests.folio, notes)] if tests.folio else []
    if tests.folio and tests.conclusions:
        sets.append(outside.folio_conclusions(tests.folio, config.signs))
    if tests.logicbench:
        sets.append(outside.logicbench_set(tests.logicbench, tests.sizes(config.tokens).examples, config.seed))
    written = written_schemas(config.written, rules, config.signs, notes, words.untrained) if config.written else []
    if config.is_english and config.lexicon:
        notes.append(f'{config.lexicon}: a word that is not built in is said as "has the property WORD".')
    if config.tokenizer_file:
        codec = Codec.load(config.tokenizer_file)
    elif config.tokenizer == "gpt2":
        codec = gpt2_codec()
    elif config.is_english:
        codec = english_codec(*translating.english_words(words), config.vocabulary)
    else:
        codec = logic_codec(words.words, config.vocabulary)
    return Ingredients(config, tests, rules, words, codec, written, sets, notes)


def recipe(config: CorpusConfig, tests: EvalConfig) -> dict[str, Any]:
    """What decides the corpus's bytes. A file counts by its content, wherever it lies."""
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
    return sections


def build(given: Ingredients, folder: Path) -> Corpus:
    wanted = recipe(given.config, given.tests)
    marker = MANIFEST if (folder / MANIFEST).exists() else RECIPE
    refuse_if_occupied(folder, marker)
    if not (folder / marker).exists():
        require_space(folder, given.bytes_on_disk)
    with claim(folder, marker):
        is_built = is_readable_json(folder / MANIFEST)
        if not (folder / SCHEMAS).exists() and not is_built:  # nothing depends on it yet
            write_json(folder / RECIPE, {"format": given.format, "config": wanted, "generator": _generator(given)})
        begun = read_marker(folder / (MANIFEST if is_built else RECIPE), "corpus", CORPUS_FORMAT, _ELSEWHERE)
        if changed := differences(begun["config"], wanted):
            raise InputError(f"{folder}: holds a different corpus: {'; '.join(changed)}. Choose another folder.")
        if is_built:
            _mend(given, Corpus(folder), wanted)
        elif begun["generator"] == _generator(given):
            _write(given, folder, wanted)
        else:
            raise InputError(f"{folder}: another version of folscope began this build. Choose another folder.")
    deadline.reached("The corpus is built.")
    return Corpus(folder)


def _mend(given: Ingredients, corpus: Corpus, wanted: dict[str, Any]) -> None:
    """Damaged files are built again beside the corpus, and put back only if their checksums are the manifest's."""
    folder, checksums = corpus.folder, corpus.manifest["files"]
    damaged = corpus.damaged_files()
    if not (folder / NOTES).exists():
        damaged.append(NOTES)
    if (folder / DESCRIPTIONS).exists() and not is_readable_json(folder / DESCRIPTIONS):
        damaged.append(DESCRIPTIONS)
    if not damaged:
        return
    say(f"{folder / damaged[0]}: missing or damaged. Making it again.")
    spare = folder / ".mending.partial"
    shutil.rmtree(spare, ignore_errors=True)
    try:
        (spare / FORMULAS).mkdir(parents=True)
        for name in checksums.keys() - set(damaged):
            if name == SCHEMAS or name.startswith(SHARDS):  # these take the time, and a build keeps those that it finds
                (spare / name).symlink_to((folder / name).resolve())
        _write(given, spare, wanted)
        for name in damaged:
            if name in checksums and not ((spare / name).exists() and sha256(spare / name) == checksums[name]):
                raise InputError(f"{folder / name}: this version of folscope makes other bytes for it. {_ELSEWHERE}")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (spare / name).replace(folder / name)
    finally:
        shutil.rmtree(spare, ignore_errors=True)


def _generator(given: Ingredients) -> str:
    """What a half-built corpus also depends on: the release, and the words, rules and tokenizer that it has."""
    parts = metadata.version("folscope"), given.lexicon.words, given.mixture, given.codec.tokenizer.to_str()
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _write(given: Ingredients, folder: Path, wanted: dict[str, Any]) -> None:
    config, tests, seed = given.config, given.tests, given.config.seed or 0
    sizes = tests.sizes(config.tokens)
    for note in given.notes[:_NOTES_SHOWN]:
        say(note)
    if len(given.notes) > _NOTES_SHOWN:
        say(f"… and {len(given.notes) - _NOTES_SHOWN:,} more, in {folder / NOTES}")
    write_text(folder / NOTES, "".join(note + "\n" for note in given.notes))
    write_text(folder / TOKENIZER, given.codec.tokenizer.to_str())

    workers = config.workers or (joblib.cpu_count() if config.random_schemas >= _SCHEMAS_FOR_WORKERS else 1)
    if not contents.is_whole(folder / SCHEMAS):
        deadline.reached("The corpus's schemas were being proved, which must fit in one call.")
        table = inventory(config, given.mixture, given.written, test_schemas(config, tests), workers)
        table = translating.with_too_deep_marked(table) if config.is_english else table
        with atomic(folder / SCHEMAS) as partial:
            pq.write_table(table, partial, compression="zstd")
    filler = Filler(pq.ParquetFile(folder / SCHEMAS).read().combine_chunks(), given.lexicon, given.codec)
    too_deep = translating.too_deep_counts(filler.schemas)
    if config.is_english:
        rules = translating.sayable(given.mixture, filler.schemas)
        lengths = translating.english_lengths(filler, list(rules.shares), seed)
        counts = ", ".join(f"{rule} {count:,}" for rule, count in too_deep.items()) or "none"
        say(f"Schemas left out as too deep to say in English: {counts}.")
    else:
        rules, lengths = given.mixture, filler.expected_lengths()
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

    formulas = TokenStream(folder / (FORMULAS if config.is_english else SHARDS), shards)
    sets = [without_trained_twins(eval_set, given.codec, formulas) for eval_set in sets]
    sets = [*(english_sets(sets, seed) if config.is_english else sets), *given.outside]
    sets += dyck_sets(seed, sizes.dyck_strings, tests.dyck_types, tests.dyck_depths, given.lexicon.trained[0])
    sets = [eval_set for eval_set in sets if eval_set.examples]
    for eval_set in sets:
        eval_set.save(folder / SETS)
    descriptions = {eval_set.name: eval_set.description.model_dump(exclude_defaults=True) for eval_set in sets}
    write_json(folder / DESCRIPTIONS, descriptions)
    others = [TOKENIZER, SCHEMAS, *(f"{SETS}/{eval_set.name}.parquet" for eval_set in sets)]
    manifest = {
        "format": given.format,
        "config": wanted,
        "tokens": int(tokens.sum()),
        "examples": int(examples.sum()),
        "vocabulary": given.codec.size,
        "shards": shards,
        "rules": _rule_counts(rules, filler, examples, tokens),
        "held_out": {name: [show(form) for form in forms] for name, forms in given.mixture.held_out.items()},
        "sets": {eval_set.name: len(eval_set.examples) for eval_set in sets},
        "files": checksums | {name: sha256(folder / name) for name in others},
    }
    write_json(folder / MANIFEST, manifest | ({"too_deep": too_deep} if config.is_english else {}))


def _check_pieces(filler: Filler, config: CorpusConfig) -> None:
    rng = np.random.default_rng(0)
    draw = filler.draw(rng, rng.integers(len(filler.schemas), size=200), withheld=None)
    whole = [token for ids in filler.codec.encode(filler.texts(draw)) for token in (*ids, filler.codec.end)]
    if filler.tokens(draw)[0].tolist() != whole:
        raise InputError(f"{config.tokenizer_file}: it merges names with their neighbours. Use a byte-level BPE.")


def _shard(
    filler: Filler, plan: list[Quota], config: CorpusConfig, folder: Path, number: int, shards: int
) -> dict[str, str]:
    places = [FORMULAS, SHARDS] if config.is_english else [SHARDS]
    if not all(has_shard(folder / place, number) for place in places):
        rng = np.random.default_rng([config.seed or 0, 1, number])
        schemas = rng.permutation(np.concatenate([quota.in_shard(number, shards) for quota in plan]))
        draw = filler.draw(rng, schemas, withheld=False)
        write_shard(folder / places[0], number, *filler.tokens(draw), draw.schemas)
        if config.is_english:
            write_shard(folder / SHARDS, number, *translating.english_tokens(filler, draw, rng), draw.schemas)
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
