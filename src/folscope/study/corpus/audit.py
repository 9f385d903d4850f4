"""Check a corpus from its stored tokens, trusting nothing that the build said about them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np

from folscope.data import worker_pool
from folscope.data.tokenizer import Codec, codec_of
from folscope.errors import InputError
from folscope.logic.english import parsing
from folscope.logic.skeleton import Ban
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax.parser import Malformed, parse
from folscope.progress import track
from folscope.store.corpus_folder import FORMULAS, SHARDS, Corpus
from folscope.store.shards import Shard, read_shard, shard_files
from folscope.study.corpus.lexicon import words_of
from folscope.study.corpus.mixture import ban
from folscope.study.corpus.stored import example_hashes, text_hashes

TOLERANCE = 0.05
_BATCH = 1000


@dataclass
class _Scan:
    """What one pass over the shards finds."""

    examples: np.ndarray  # by schema
    tokens: np.ndarray  # by schema
    hashes: list[np.ndarray] = field(default_factory=lambda: [np.empty(0, np.int64)])
    same_neighbours: int = 0
    sample: list[tuple[str, str, str]] = field(default_factory=list)  # where, the text, and its formula
    faults: list[str] = field(default_factory=list)


def audit(corpus: Corpus, sample: int) -> dict[str, Any]:
    """Check a corpus, and prove `sample` of its examples again. It passes if the result's `faults` is empty."""
    damaged = corpus.damaged_files()
    faults = [f"{name}: missing, or its checksum has changed" for name in damaged]
    if any(name.startswith(FORMULAS) or not name.startswith(SHARDS) for name in damaged):
        return {"faults": faults}
    codec = codec_of(corpus)
    scan = _scan(corpus, codec, sample)
    faults += scan.faults

    banned = ban({name: map(parse, forms) for name, forms in corpus.manifest["held_out"].items()})
    new_words = _new_words(corpus)
    pool = worker_pool.pool(-1 if len(scan.sample) > 5 * _BATCH else 1)
    starts = range(0, len(scan.sample), _BATCH)
    batches = pool(joblib.delayed(_faults)(scan.sample[start : start + _BATCH], banned, new_words) for start in starts)
    for batch_faults in track(batches, "Proofs", len(starts)):
        faults += batch_faults

    hashes = np.concatenate(scan.hashes)
    hashes.sort()
    overlap = dict(_overlaps(corpus, codec, hashes))
    for name, count in overlap.items():
        if count and not corpus.sets[name].outside:
            faults.append(f"{count} examples of {name} are in training")
    mixture = _mixture(corpus, scan)
    for rule, row in mixture.items():
        if not row["ok"]:
            faults.append(f"{rule}: {row['share']:.4%} of tokens, not {row['target']:.4%}")
    total = max(1, len(hashes))
    return {
        "faults": faults,
        "examples": len(hashes),
        "tokens": int(scan.tokens.sum()),
        "proved": len(scan.sample),
        "duplicates": int(np.count_nonzero(hashes[1:] == hashes[:-1])),
        "neighbours_sharing_a_schema": scan.same_neighbours / total,
        "neighbours_by_chance": float(((scan.examples / total) ** 2).sum()),
        "overlap": overlap,
        "mixture": mixture,
    }


def _scan(corpus: Corpus, codec: Codec, sample: int) -> _Scan:
    scan = _Scan(*np.zeros((2, len(corpus.schemas))))
    rules = np.unique(corpus.schemas["rule"].to_numpy(), return_inverse=True)[1]
    is_written = corpus.schemas["written"].to_numpy()
    sampled_rules: set[int] = set()
    shards, examples, passed = corpus.manifest["shards"], corpus.manifest["examples"], 0
    chosen = np.sort(np.random.default_rng(0).choice(examples, min(sample, examples), replace=False))
    for number in track(range(shards), "Shards", shards):
        name = f"{SHARDS}/{shard_files(corpus.folder, number)[1].name}"
        try:
            shard = read_shard(corpus.folder / SHARDS, number)
        except InputError as error:
            scan.faults.append(str(error))
            continue
        if fault := _structure_fault(shard, codec, len(rules)):
            scan.faults.append(f"{name}: {fault}")
            continue
        scan.examples += np.bincount(shard.schemas, minlength=len(rules))
        scan.tokens += np.bincount(shard.schemas, shard.lengths, len(rules))
        scan.same_neighbours += int(np.count_nonzero(np.diff(shard.schemas) == 0))
        scan.hashes.append(example_hashes(shard.tokens, shard.lengths))

        sampled = set((chosen[(passed <= chosen) & (chosen < passed + len(shard.starts))] - passed).tolist())
        present, firsts = np.unique(rules[shard.schemas], return_index=True)
        sampled |= {first for rule, first in zip(present, firsts.tolist(), strict=True) if rule not in sampled_rules}
        sampled.update(np.flatnonzero(is_written[shard.schemas]).tolist())  # these bring words of their own
        sampled_rules.update(present)
        texts = codec.decode(shard.example(at).tolist() for at in sorted(sampled))
        formulas = texts
        if corpus.notation == "english":
            twin = read_shard(corpus.folder / FORMULAS, number)
            formulas = codec.decode(twin.example(at).tolist() for at in sorted(sampled))
        scan.sample += zip((f"{name}, example {at}" for at in sorted(sampled)), texts, formulas, strict=True)
        passed += len(shard.starts)
    return scan


def _structure_fault(shard: Shard, codec: Codec, schemas: int) -> str | None:
    if shard.tokens.max(initial=0) >= codec.size:
        return "a token is outside the vocabulary"
    if not np.array_equal(np.flatnonzero(shard.tokens == codec.end) + 1, [*shard.starts[1:], len(shard.tokens)]):
        return "its end-of-text tokens are not where its index says"
    if shard.schemas.min(initial=0) < 0 or shard.schemas.max(initial=0) >= schemas:
        return "its index names a schema that does not exist"
    return None


def _faults(sample: list[tuple[str, str, str]], banned: Ban, new_words: set[str]) -> list[str]:
    faults = []
    for where, text, formula in sample:
        try:
            statement = parse(formula)
            if text != formula and parsing.read(text).statement != statement:
                faults.append(f"{where}: does not read as {formula}: {text}")
        except Malformed as error:
            faults.append(f"{where}: malformed, {error}: {text}")
            continue
        if not (valid := is_valid_by_z3(statement)):
            faults.append(f"{where}: {'not proved' if valid is None else 'false'}: {text}")
        if rule := banned.found_in(statement):
            faults.append(f"{where}: has the skeleton of the held-out rule {rule}: {text}")
        if leaked := words_of(statement) & new_words:
            faults.append(f"{where}: has {min(leaked)}, which a test set takes for an untrained word: {text}")
    return faults


def _new_words(corpus: Corpus) -> set[str]:
    """Return the words that the test sets of new names use."""
    texts = [one.text for name in corpus.sets if name.endswith("new-names") for one in corpus.eval_set(name).examples]
    statements = (parsing.read(text).statement if parsing.looks_english(text) else parse(text) for text in texts)
    return set().union(*map(words_of, statements))


def _overlaps(corpus: Corpus, codec: Codec, hashes: np.ndarray) -> Iterator[tuple[str, int]]:
    for name in corpus.sets if len(hashes) else ():
        of_set = text_hashes([example.text for example in corpus.eval_set(name).examples], codec)
        yield name, int(np.count_nonzero(hashes[np.searchsorted(hashes, of_set) % len(hashes)] == of_set))


def _mixture(corpus: Corpus, scan: _Scan) -> dict[str, dict[str, Any]]:
    """Compare each rule's share with its target. It may miss by two examples, as it must in a small corpus."""
    examples: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for rule, count, size in zip(corpus.schemas["rule"].to_pylist(), scan.examples, scan.tokens, strict=True):
        examples[rule] += int(count)
        tokens[rule] += int(size)
    total, asked = max(1, tokens.total()), corpus.manifest["config"]["corpus"]["tokens"]
    rows = {}
    for rule, stated in corpus.manifest["rules"].items():
        allowed = max(TOLERANCE * stated["share"] * asked, 2 * tokens[rule] / max(1, examples[rule]))
        rows[rule] = {
            "share": tokens[rule] / total,
            "target": stated["share"],
            "examples": examples[rule],
            "study_examples": stated["study_examples"],
            "ok": abs(tokens[rule] - stated["share"] * asked) <= allowed,
        }
    return rows
