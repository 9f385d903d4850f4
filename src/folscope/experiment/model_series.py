"""Trained models to score, by step: a run's snapshots, or a Hugging Face model and its revisions."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from tokenizers import Tokenizer

from folscope.errors import InputError
from folscope.experiment.measuring import material_of
from folscope.model import hf, weights
from folscope.probes.subject import Material
from folscope.progress import say
from folscope.store.corpus_folder import Corpus
from folscope.store.files import read_json, sha256
from folscope.store.run_folder import RUN, TRAINED_TOKENS, RunFolder
from folscope.store.sweep_folder import is_sweep
from folscope.text.tokenizer import Codec

_STEP_IN_NAME = re.compile(r"(?:step|checkpoint|ckpt)[-_]?(\d+)|^(\d{1,9})$", re.IGNORECASE)


class ModelSeries(Protocol):
    name: str
    steps: list[int]
    identity: Any

    def load(self, step: int) -> Any: ...

    def material(self, corpus: Corpus | None) -> Material:
        """Of the model that was last loaded."""


class Snapshots:
    def __init__(self, run: RunFolder, steps: Sequence[int]) -> None:
        self.run = run
        self.name = run.name
        for step in steps or run.snapshots() or [None]:  # type: ignore[list-item]
            run.snapshot(step)  # refuses one that is not there
        for path in () if steps else run.missing_snapshots():
            say(f"Warning: {path} is missing, so that step is left out.")
        self.steps = list(steps) or run.snapshots()
        self.identity = run.trained.identity

    def load(self, step: int) -> Any:
        return weights.load(self.run.snapshot(step))

    def material(self, corpus: Corpus | None) -> Material:
        return material_of(self.run, corpus)


class Revisions:
    """A revision's step is the number in its name, as in Pythia's step1000."""

    def __init__(self, name: str, revisions: Sequence[str]) -> None:
        self.name = name
        numbers = [_STEP_IN_NAME.search(revision) for revision in revisions]
        steps = [int(number[1] or number[2]) if number else 0 for number in numbers]
        if len(revisions) > 1 and (not all(numbers) or len(set(steps)) < len(steps)):
            raise InputError("--revision: each of a series needs a step of its own in its name, as in step1000.")
        self.revisions: dict[int, str | None] = dict(zip(steps, revisions, strict=True)) or {0: None}
        self.identity: Any = {"name": name}
        if not (numbers and all(numbers)):
            self.identity["revision"] = self.revisions[0]
        if Path(name).is_dir() and not revisions:
            self.identity = {"files": [sha256(file)[:16] for file in sorted(Path(name).glob("*.safetensors"))]}
            if (Path(name) / "config.json").is_file():
                self.revisions = {read_json(Path(name) / "config.json").get("folscope_step", 0): None}
        self.steps = sorted(self.revisions)

    def load(self, step: int) -> Any:
        revision = self.revisions[step]
        is_subfolder = revision and Path(self.name).is_dir()
        self.folder = Path(self.name, revision or "") if is_subfolder else hf.fetch(self.name, revision)
        model, self.hf_tokenizer = hf.load(self.folder)
        return model

    def material(self, corpus: Corpus | None) -> Material:
        tokenizer = self.hf_tokenizer
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if start is None or not isinstance(getattr(tokenizer, "backend_tokenizer", None), Tokenizer):
            raise InputError(f"{self.name}: scoring needs a tokenizer.json with a start or an end-of-text token.")
        listed = self.folder / TRAINED_TOKENS
        trained_tokens = read_json(listed) if listed.exists() else None
        return Material(Codec.of(tokenizer.backend_tokenizer, start), corpus, None, trained_tokens)


def series_of(model: str, steps: Sequence[int], revisions: Sequence[str]) -> ModelSeries:
    is_run = Path(model, RUN).exists() or Path(model, "records").is_dir() or is_sweep(Path(model))
    if revisions if is_run else steps:
        raise InputError(f"{model}: choose a run's snapshots with --step, and a Hugging Face model's with --revision.")
    return Snapshots(RunFolder(Path(model)), steps) if is_run else Revisions(model, revisions)
