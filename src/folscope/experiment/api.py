"""Runs and scoring, as `import folscope` offers them."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from tokenizers import Tokenizer

from folscope.experiment.seen import seen
from folscope.store.corpus import TOKENIZER
from folscope.store.records import Record
from folscope.store.run import RunFolder
from folscope.text.tokenizer import Codec

if TYPE_CHECKING:
    from torch import nn


class Run:
    """A folder that `folscope run` or `folscope score` wrote."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = RunFolder(Path(folder))

    @property
    def config(self) -> dict[str, Any]:
        return self._folder.info.get("config", {})

    @property
    def steps(self) -> list[int]:
        """The steps that have a snapshot."""
        return self._folder.snapshots()

    def metrics(self) -> pd.DataFrame:
        """The long table, as `folscope metrics` prints it."""
        return self._folder.metrics()

    def model(self, step: int | None = None) -> "nn.Module":
        """The model after `step` updates, by default the last. It maps ids [batch, time] to logits."""
        from folscope.model.weights import load

        return load(self._folder.snapshot(step))

    def tokenizer(self) -> Tokenizer:
        return Codec.load(self._folder.folder / TOKENIZER).tokenizer

    def seen(self, step: int) -> pd.DataFrame:
        """The examples in the batch that made this step: row, source, rule, text and cut."""
        return pd.DataFrame(seen(self._folder, step))


def open_run(folder: str | Path) -> Run:
    return Run(folder)


def score(
    model: str | Path,
    out: str | Path,
    probes: Sequence[str | Callable[[Any], Iterable[Record]]] = (),
    *,
    corpus: str | Path | None = None,
    statements: str | Path | None = None,
    steps: Sequence[int] = (),
    revisions: Sequence[str] = (),
    per_token: bool = False,
) -> Run:
    """As `folscope score`. A probe may also be a function from a subject to records."""
    from folscope.experiment import score as scoring

    corpus, statements = (Path(path) if path else None for path in (corpus, statements))
    scoring.score(
        str(model),
        Path(out),
        [probes] if isinstance(probes, str) else probes,
        corpus,
        statements,
        steps,
        revisions,
        per_token,
    )
    return Run(out)
