"""What a step saw."""

from pathlib import Path
from typing import Any

from folscope.errors import InputError
from folscope.store.corpus import TOKENIZER
from folscope.store.run import RunFolder
from folscope.store.shards import NO_SCHEMA
from folscope.text.tokenizer import Codec
from folscope.training.plan import BatchPlan


def plan_of(run: RunFolder) -> BatchPlan:
    train, context = run.info["config"]["train"], run.info["config"]["model"]["context"]
    return BatchPlan(train["order_seed"], train["batch"], context, run.info["curriculum"], run.info["sources"])


def seen(run: RunFolder, step: int, moved_corpus: Path | None = None) -> list[dict[str, Any]]:
    """The examples in the batch that made step `step`. `cut` marks one that its row holds only a part of."""
    corpus = run.corpus(moved_corpus)
    if not 1 <= step <= (steps := run.info["config"]["train"]["steps"]):
        raise InputError(f"{run.folder}: its updates are numbered from 1 to {steps:,}.")
    plan, streams, codec = plan_of(run), run.streams(corpus), Codec.load(run.folder / TOKENIZER)
    return [
        {
            "row": row,
            "source": source,
            "rule": None if schema == NO_SCHEMA else corpus.schemas["rule"][schema].as_py(),
            "text": codec.decode([tokens.tolist()])[0],
            "cut": cut,
        }
        for row, (source, start) in enumerate(plan.windows(step))
        for tokens, schema, cut in streams[source].examples(start, plan.context + 1)
    ]
