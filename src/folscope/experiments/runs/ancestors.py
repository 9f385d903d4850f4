"""What `train.init` names: a run's snapshot or a Hugging Face model, from which a new run takes its first weights."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from folscope.data.corpus_kinds import kind_of_corpus
from folscope.data.exam import stored_problems
from folscope.data.sampled import Inheritance
from folscope.data.tokenizer import Codec, for_tasks
from folscope.errors import InputError
from folscope.experiments.runs.seen import was_trained_in
from folscope.model import hf, weights
from folscope.model.architecture import Architecture, ModelConfig
from folscope.model.models import grown
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.extensions import ModelCode
from folscope.store.files import sha256
from folscope.store.run_folder import RUN, RunFolder


@dataclass(frozen=True)
class Ancestor:
    """A model to start from. `name` says exactly which, and `run` is None for one of Hugging Face."""

    name: str
    files: list[Path]
    config: Architecture
    codec: Codec
    run: RunFolder | None = None

    @property
    def checksum(self) -> str:
        return "sha256:" + hashlib.sha256("".join(map(sha256, self.files)).encode()).hexdigest()[:16]

    @property
    def tokenizer_name(self) -> str:
        """The value of `problems.tokenizer` for the runs that start here."""
        problems = self.run and self.run.info.identity.get("problems")
        return str(problems.get("tokenizer", "words")) if problems else self.name

    def model_config(self, own: ModelConfig) -> ModelConfig:
        """Return this architecture with a new run's dropout and code, and with the contexts that it states."""
        given = own.code
        config = self.config.with_code(given, f"train.init: {self.name}")
        kept: dict[str, Any] = {"dropout": own.dropout} | {key: value for key, value in given if value}
        if "context" in own.model_fields_set or not self.run:
            kept["context"] = min(own.context, config.context) if config.positions == "learned" else own.context
        if self.run and "test_context" in own.model_fields_set and config.positions != "learned":
            kept["test_context"] = own.test_context
        further = Architecture.model_fields.keys() - ModelConfig.model_fields.keys() - {"vocabulary"}
        kept["inherited"] = config.model_dump(include=further, exclude_none=True)
        return ModelConfig.model_validate({key: getattr(config, key) for key in ModelConfig.model_fields} | kept)

    def inheritance(self) -> Inheritance:
        """Return what a new corpus takes over: the tokenizer, and what a run's tasks were trained on."""
        if self.run is None or not kind_of_corpus(corpus := self.run.corpus()).has_prompts:
            return Inheritance(for_tasks(self.codec.tokenizer))
        is_finished = int(self.files[0].stem) == self.run.trained.config.train.steps
        candidates = stored_problems(corpus, "seen") if is_finished and "seen" in corpus.sets else []
        return Inheritance.of(corpus, list(filter(was_trained_in(self.run, corpus), candidates)))

    def require_tokens_in(self, codec: Codec) -> None:
        """Refuse a tokenizer in which this model's tokens are not the same."""
        if not self.codec.tokenizer.get_vocab().items() <= codec.tokenizer.get_vocab().items():
            raise InputError(
                f"train.init: the corpus has another tokenizer than {self.name}. For the study's corpus, set "
                "corpus.tokenizer_file to that model's tokenizer.json."
            )

    def start(self, model: nn.Module, code: ModelCode) -> None:
        """Give these weights to a fresh model."""
        earlier = weights.load(self.files[0], code).state_dict() if self.run else _converted(self.files[0].parent)[1]
        grown(model, earlier, min(self.codec.size, self.config.vocabulary))


def ancestor_of(init: str) -> Ancestor:
    """Find a run's folder, FOLDER@STEP, or a Hugging Face model."""
    folder, at, step = init.rpartition("@")
    if not at or Path(init).exists():
        folder, step = init, ""
    if not Path(folder, RUN).exists():
        downloaded = hf.fetch(folder, step or None)
        config, _, codec = _converted(downloaded)
        name = str(downloaded.resolve()) if Path(folder).exists() else init
        return Ancestor(name, hf.weight_files(downloaded), config, codec)
    if at and step and not step.isdecimal():
        raise InputError(f'train.init: "{step}" is no step. Write it as in {folder}@1000.')
    run = RunFolder(Path(folder))
    snapshot = run.snapshot(int(step) if step else None)
    config = weights.read(snapshot, with_tensors=False).config
    name = f"{run.path.resolve()}@{int(snapshot.stem)}"
    return Ancestor(name, [snapshot], config, Codec.load(run.path / TOKENIZER), run)


def _converted(folder: Path) -> tuple[Architecture, dict[str, Tensor], Codec]:
    return _loaded(folder, tuple(file.stat().st_mtime_ns for file in hf.weight_files(folder)))


@lru_cache(maxsize=1)
def _loaded(folder: Path, _version: object) -> tuple[Architecture, dict[str, Tensor], Codec]:
    model, tokenizer = hf.load(folder)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"train.init: {folder} has no tokenizer.json.")
    return *hf.as_starting_point(model), Codec.of(tokenizer.backend_tokenizer, 0)
