"""What a step saw."""

from pathlib import Path
from typing import Any

from folscope.errors import InputError
from folscope.experiment.compatibility import TrainSection
from folscope.store.corpus_folder import TOKENIZER, Corpus
from folscope.store.run_folder import RunFolder
from folscope.store.shards import NO_SCHEMA
from folscope.text.tokenizer import Codec
from folscope.training.packing import Batches


def batches_of(run: RunFolder, corpus: Corpus) -> Batches:
    config = run.trained.config
    return Batches(run.streams(corpus), TrainSection(**config.train.model_dump()), config.model.context)


def seen(run: RunFolder, step: int, moved_corpus: Path | None = None) -> list[dict[str, Any]]:
    """The examples in the batch that made step `step`. `cut` marks one that its row holds only a part of."""
    corpus = run.corpus(moved_corpus)
    steps = run.trained.config.train.steps
    if not 1 <= step <= steps:
        raise InputError(f"{run.path}: its updates are numbered from 1 to {steps:,}.")
    batches, codec = batches_of(run, corpus), Codec.load(run.path / TOKENIZER)
    examples = []
    for number, row in enumerate(batches.plan.rows(step)):
        packing = batches.packings[row.source]
        for piece in packing.pieces(row.number)[packing.leading_pieces :]:
            for tokens, schema, cut in packing.stream.examples(*piece):
                rule = None if schema == NO_SCHEMA else corpus.schemas["rule"][schema].as_py()
                (text,) = codec.decode([tokens.tolist()])
                examples.append({"row": number, "source": row.source, "rule": rule, "text": text, "cut": cut})
    return examples
