"""100M GPT-2 tokens of corpus from start to end, against `tokenizers` merely encoding such text on all cores."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

from timing import FOLSCOPE, compare, seconds

from folscope.data.tokenizer import codec_of
from folscope.store.corpus_folder import Corpus
from folscope.study.corpus.stored import batches

TOKENS = 100_000_000


def ours(folder):
    out = folder / str(len(list(folder.iterdir())))
    command = [*FOLSCOPE, "corpus", "build", "paper", "--out", out, "--set", f"corpus.tokens={TOKENS}"]
    return TOKENS / seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def baseline(folder):
    """Its speed does not depend on the amount, so it is timed on the first 4M tokens."""
    corpus, counts = Corpus(folder / "0"), []
    tokenizer, tables = codec_of(corpus).tokenizer, batches(corpus)
    texts = [next(tables)["text"].to_pylist() for _ in range(2)]
    took = seconds(lambda: counts.extend(len(own) + 1 for batch in texts for own in tokenizer.encode_batch_fast(batch)))
    return sum(counts) / took


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        compare("Corpus", partial(ours, Path(name)), partial(baseline, Path(name)), "tokens a second", rounds=7)
