"""What a step saw, and which rules a run sees at all."""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from folscope.data.definition import Example
from folscope.data.tokenizer import Codec, codec_of
from folscope.errors import InputError
from folscope.experiments.runs.practice import rounds_of
from folscope.store.corpus_folder import TOKENIZER, Corpus
from folscope.store.files import read_array
from folscope.store.run_folder import RunFolder
from folscope.store.shards import NO_SCHEMA, TokenStream
from folscope.training.changes import Change, ChangedBatches
from folscope.training.hyperparameters import CORPUS, TrainConfig
from folscope.training.packing import PADDING, Batches, Packed, Separators
from folscope.training.plan import mix_at, rows_used

_MOST_TOKENS_READ = 10_000_000


def batches_of(run: RunFolder, corpus: Corpus, further: Change | None = None) -> Batches:
    """Return the batches of a run or a branch, or with a `further` change those of a branch of it."""
    config, lineage = run.trained.config, run.trained.lineage
    first_training = TrainConfig(**(lineage.first_training if lineage else config.train).model_dump())
    changes = [*changes_of(run), *([further] if further else [])]
    streams = {CORPUS: corpus.stream} | run.streams(corpus) if changes else run.streams(corpus)
    codec = codec_of(corpus) if corpus.tasks else None
    separators = Separators(codec.end, codec.answer) if codec and codec.answer is not None else None
    rounds = rounds_of(run, corpus, changes, further)
    if changes:
        return ChangedBatches(streams, first_training, config.model.context, changes, separators, rounds)
    return Batches(streams, first_training, config.model.context, separators, rounds)


def was_trained_in(run: RunFolder, corpus: Corpus) -> Callable[[Example], bool]:
    """Return a test of whether a training problem is in the run's planned batches, wherever it stops.

    The batches are read only if they leave some of the corpus out.
    """
    info, codec = run.trained, codec_of(corpus)
    last, batch = info.config.train.steps, info.config.train.model_dump()["batch"]
    batches, texts = batches_of(run, corpus), set()
    rows = rows_used(info.curriculum, batch, last)[CORPUS]
    if rows and rows >= len(batches.packings[CORPUS]) and not info.lineage:
        return lambda _: True
    for step in range(1, last + 1, 1 + last * info.config.model.context * batch // _MOST_TOKENS_READ):
        for row in batches.tokens(batches.rows(step)):
            texts.update(_as_characters(row[row != PADDING]).split(chr(codec.end)))

    mix = corpus.identity.get("problems", {}).get("mix", {})

    def was_trained(problem: Example) -> bool:
        if mix.get(problem.tags.get("task")) == 0:  # an ancestor trained on it
            return True
        (tokens,) = codec.encode([f"{codec.as_prompt(problem.prompt).rstrip()} {problem.answer}"])
        return _as_characters(np.array(tokens)) in texts

    return was_trained


def _as_characters(tokens: np.ndarray) -> str:
    """Spell each token as one character, so that a row is split into its examples without a loop."""
    return tokens.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _examples_in(batches: Batches, step: int) -> Iterator[tuple[int, np.ndarray, int, bool]]:
    """Yield each example's row, tokens and schema, and whether its row holds only a part of it."""
    for number, row in enumerate(batches.filled(step)):
        for piece in row.pieces[row.leading :]:
            if row.held:
                yield number, row.held.tokens[piece.start :][: piece.length], NO_SCHEMA, False
                continue
            for tokens, schema, cut in batches.packings[row.source].stream.examples(*piece):
                yield number, tokens, schema, cut


def changes_of(run: RunFolder) -> Iterator[Change]:
    """Yield the changes of data that led to a branch, the oldest first."""
    for generation, fork in enumerate(run.trained.lineage.forks if run.trained.lineage else ()):
        ratios = read_array(run.ratios_file(generation)) if fork.has_ratios else None
        yield Change(fork.step, fork.curriculum, fork.remixes, ratios, fork.order_seed)


def seen(run: RunFolder, step: int, moved_corpus: Path | None = None) -> list[dict[str, Any]]:
    """Return the examples in the batch that made a step. `cut` marks one that its row holds only a part of."""
    corpus = run.corpus(moved_corpus)
    steps = run.trained.config.train.steps
    if not 1 <= step <= steps:
        raise InputError(f"{run.path}: its updates are numbered from 1 to {steps:,}.")
    batches, codec = batches_of(run, corpus), Codec.load(run.path / TOKENIZER)
    examples = []
    rows = batches.rows(step)
    for number, tokens, schema, cut in _examples_in(batches, step):
        tags = {} if schema == NO_SCHEMA else corpus.tags.iloc[schema].dropna().to_dict()
        (text,) = codec.decode([tokens.tolist()])
        example = {"row": number, "source": rows[number].source, "rule": tags.get("rule"), "text": text, "cut": cut}
        examples.append(example | {tag: value for tag, value in tags.items() if tag not in example})
    return [example for example in examples if example["text"]]  # a round with nothing to learn from has no text


def note_rules_seen(run: RunFolder, corpus: Corpus, batches: Batches) -> None:
    """Note when a run first sees each rule. If it leaves some out, its test sets are not of "trained rules"."""
    info = run.trained
    info.first_seen = _first_steps(run, corpus, batches)
    of_corpus = {rule for rule, counts in corpus.manifest["rules"].items() if counts["examples"]}
    called = "trained rules" if of_corpus <= info.first_seen.keys() else "the corpus's rules"
    for name, about in corpus.sets.items():
        info.sets[name] = about.model_copy(update={"label": about.label.replace("trained rules", called)})


def _first_steps(run: RunFolder, corpus: Corpus, batches: Batches) -> dict[str, int]:
    """Find each rule's first step. A stretch of the plan is read only until it has nothing new to show."""
    info, changes = run.trained, list(changes_of(run))
    rule_of = corpus.schemas["rule"].to_numpy()  # by schema
    kinds = info.config.model_dump().get("sources", {})
    streams = {
        name: packing.stream
        for name, packing in batches.packings.items()
        if kinds.get(name, {}).get("kind") != "shuffled"  # shuffled tokens show no rule
    }
    has_schema = {name: _has_schema(stream, len(rule_of)) for name, stream in streams.items()}
    last = info.config.train.last_step
    ends = {*accumulate(steps for steps, _ in info.curriculum), *(change.after for change in changes)}

    first_steps: dict[str, int] = {}
    for after, end in pairwise(sorted({0, last, *(end for end in ends if end < last)})):
        possible = np.full(len(rule_of), False)
        for source in has_schema.keys() & mix_at(info.curriculum, end).keys():
            possible |= has_schema[source]
        for change in changes:
            if change.ratios is not None and change.after <= after:
                possible &= change.ratios > 0
        awaited = set(rule_of[possible])
        for step in range(after + 1, end + 1):
            if awaited <= first_steps.keys():
                break
            for row in (row for row in batches.rows(step) if row.source in streams):
                first_steps = dict.fromkeys(rule_of[_schemas_in(row, streams[row.source])], step) | first_steps
    return dict(sorted(first_steps.items()))


def _has_schema(stream: TokenStream, schemas: int) -> np.ndarray:
    present = np.full(schemas, False)
    for shard in stream:
        present[shard.schemas[shard.schemas != NO_SCHEMA]] = True
    return present


def _schemas_in(row: Packed, stream: TokenStream) -> list[int]:
    schemas = (schema for piece in row.pieces[row.leading :] for _, schema, _ in stream.examples(*piece))
    return [schema for schema in schemas if schema != NO_SCHEMA]
