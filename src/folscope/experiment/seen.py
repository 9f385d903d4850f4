"""What a step saw."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from folscope.errors import InputError
from folscope.experiment.compatibility import TrainSection
from folscope.store.corpus_folder import TOKENIZER, Corpus
from folscope.store.files import read_array
from folscope.store.run_folder import RunFolder
from folscope.store.shards import NO_SCHEMA
from folscope.text.tokenizer import Codec
from folscope.training.changes import Change, ChangedBatches
from folscope.training.hyperparameters import CORPUS
from folscope.training.packing import Batches


def batches_of(run: RunFolder, corpus: Corpus, further: Change | None = None) -> Batches:
    """A run's or a branch's, or with a `further` change those of a branch of it."""
    config, lineage = run.trained.config, run.trained.lineage
    first_training = TrainSection(**(lineage.first_training if lineage else config.train).model_dump())
    changes = [*changes_of(run), *([further] if further else [])]
    streams = {CORPUS: corpus.stream} | run.streams(corpus) if changes else run.streams(corpus)
    if changes:
        return ChangedBatches(streams, first_training, config.model.context, changes)
    return Batches(streams, first_training, config.model.context)


def changes_of(run: RunFolder) -> Iterator[Change]:
    for generation, fork in enumerate(run.trained.lineage.forks if run.trained.lineage else ()):
        ratios = read_array(run.ratios_file(generation)) if fork.has_ratios else None
        yield Change(fork.step, fork.curriculum, fork.remixes, ratios, fork.order_seed)


def seen(run: RunFolder, step: int, moved_corpus: Path | None = None) -> list[dict[str, Any]]:
    """The examples in the batch that made step `step`. `cut` marks one that its row holds only a part of."""
    corpus = run.corpus(moved_corpus)
    steps = run.trained.config.train.steps
    if not 1 <= step <= steps:
        raise InputError(f"{run.path}: its updates are numbered from 1 to {steps:,}.")
    batches, codec = batches_of(run, corpus), Codec.load(run.path / TOKENIZER)
    examples = []
    for number, row in enumerate(batches.rows(step)):
        for piece in row.pieces[row.leading :]:
            for tokens, schema, cut in batches.packings[row.source].stream.examples(*piece):
                rule = None if schema == NO_SCHEMA else corpus.schemas["rule"][schema].as_py()
                (text,) = codec.decode([tokens.tolist()])
                examples.append({"row": number, "source": row.source, "rule": rule, "text": text, "cut": cut})
    return examples
