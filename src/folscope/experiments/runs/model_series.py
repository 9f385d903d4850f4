"""Trained models to score, by step: a run's snapshots, or a Hugging Face model and its revisions."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.experiments.runs.measuring import inputs_of, model_at
from folscope.model import hf
from folscope.probes.subject import ProbeInputs
from folscope.progress import say
from folscope.store.corpus_folder import Corpus
from folscope.store.extensions import ModelCode, UsersCode
from folscope.store.files import read_json, sha256
from folscope.store.run_folder import RUN, TRAINED_TOKENS, RunFolder
from folscope.store.sweep_folder import is_sweep

_STEP_IN_NAME = re.compile(
    r"(?:(?:steps?|checkpoint|ckpt)[-_]?|^(?=\d+$|[\d.]+[km]$))(\d{1,15}(?:\.\d+(?=[km]))?)([km](?![a-z])|)",
    re.IGNORECASE,
)
_TIMES = {"": 1, "k": 1000, "m": 1_000_000}


class Snapshots:
    """A run's snapshots, at these steps or at all."""

    def __init__(self, run: RunFolder, steps: Sequence[int]) -> None:
        self.run = run
        self.name = run.name
        for step in steps or run.snapshots() or [None]:  # type: ignore[list-item]
            run.snapshot(step)  # refuses one that is not there
        for path in () if steps else run.missing_snapshots():
            say(f"Warning: {path} is missing, so that step is left out.")
        self.steps = list(steps) or run.snapshots()
        self.identity = run.trained.identity

    def all_steps(self) -> list[int]:
        """Return every step that can be loaded. `steps` has only those that were asked for."""
        return self.run.snapshots()

    def load(self, step: int) -> Any:
        return model_at(self.run, step)

    def inputs(self, corpus: Corpus | None, tasks: Sequence[Any] = ()) -> ProbeInputs:
        return inputs_of(self.run, corpus, tasks)


def steps_of(revisions: Sequence[str]) -> dict[int, str]:
    """Return revisions by step, which is stated, as in main=143000, or is in the name, as in step1000 or step20k."""
    by_step: dict[int, str] = {}
    stages = set()  # what stands before the step, since each stage of training may count from 0 again
    for revision in revisions:
        name, _, stated = revision.rpartition("=")
        number = _STEP_IN_NAME.search(revision)
        if name and re.fullmatch(r"\d{1,15}", stated):
            step = int(stated)
        elif number and not name:
            name, step = revision, round(float(number[1]) * _TIMES[number[2].lower()])
            stages.add(revision[: number.start()])
        elif len(revisions) == 1 and not name:
            name, step = revision, 0
        else:
            raise InputError(
                f"--revision {revision}: its step is not in its name. State it, as in {name or revision}=1000."
            )
        if by_step.setdefault(step, name) != name or len(stages) > 1:
            raise InputError(
                f"--revision {revision}: each of a series needs a step of its own, and all must count from one start. "
                f"State them, as in {name}=1000."
            )
    return by_step


class Revisions:
    """A Hugging Face model at some of its revisions. In a local folder, revisions are subfolders."""

    def __init__(self, name: str, revisions: Sequence[str], tokenizer: str | None = None) -> None:
        self.name, self.tokenizer_from = name, tokenizer
        self.revisions: Mapping[int, str | None] = steps_of(revisions) or {0: None}
        self.identity: Any = {"name": name}
        if len(revisions) < 2 and not any("=" in one or _STEP_IN_NAME.search(one) for one in revisions):
            self.identity["revision"] = self.revisions[0]
        if Path(name).is_dir() and not revisions:
            self.identity = {"files": [sha256(file)[:16] for file in sorted(Path(name).glob("*.safetensors"))]}
            if (Path(name) / "config.json").is_file():
                self.revisions = {read_json(Path(name) / "config.json").get("folscope_step", 0): None}
        if tokenizer:
            self.identity["tokenizer"] = tokenizer
        self.steps = sorted(self.revisions)

    def all_steps(self) -> list[int]:
        return sorted(self.revisions)

    def config(self) -> Any:
        """Return the model's config, without downloading any weights."""
        return hf.config_in(hf.fetch(self.name, self.revisions[self.steps[0]], ["config.json"]))

    def checksum(self, step: int) -> str:
        files = hf.weight_files(hf.fetch(self.name, self.revisions[step]))
        return hashlib.sha256("".join(map(sha256, files)).encode()).hexdigest()[:16]

    def load(self, step: int) -> Any:
        self.folder = hf.fetch(self.name, self.revisions[step])
        model, self.hf_tokenizer = hf.load(self.folder, self.tokenizer_from)
        self.stop_tokens = hf.stop_tokens(model, self.hf_tokenizer)
        return model

    def inputs(self, corpus: Corpus | None, tasks: Sequence[Any] = ()) -> ProbeInputs:
        """Return what probes need for the model that was last loaded. `tasks` brings the judges that a user wrote."""
        tokenizer = self.hf_tokenizer
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if start is None or not isinstance(getattr(tokenizer, "backend_tokenizer", None), Tokenizer):
            raise InputError(f"{self.name}: scoring needs a tokenizer.json with a start or an end-of-text token.")
        # A start token ends a text too, since it begins the next.
        ends = [token for token in (tokenizer.eos_token_id, *self.stop_tokens, start) if token is not None]
        listed = self.folder / TRAINED_TOKENS
        trained_tokens = read_json(listed) if listed.exists() else None
        codec = Codec.of(tokenizer.backend_tokenizer, *ends, start=start)
        return ProbeInputs(codec, corpus, trained_tokens=trained_tokens, tasks=tasks)


ModelSeries = Snapshots | Revisions


def series_of(
    model: str,
    steps: Sequence[int],
    revisions: Sequence[str],
    tokenizer: str | None = None,
    code: UsersCode | None = None,
) -> ModelSeries:
    """Return the models that a run's folder or a Hugging Face name stands for."""
    is_run = Path(model, RUN).exists() or Path(model, "records").is_dir() or is_sweep(Path(model))
    if is_run and revisions:
        raise InputError(f"{model}: a run has no revisions. Choose its snapshots with --step.")
    if steps and not is_run:
        raise InputError(f"{model}: only a run has steps. `folscope score --revision` takes a model's revisions.")
    if code and code.model != ModelCode() and not is_run:
        raise InputError(f"{model}: only a run takes a factory or mixers. Remove them.")
    if is_run and tokenizer:
        raise InputError(f"{model}: a run has its own tokenizer. Remove --tokenizer.")
    return Snapshots(RunFolder(Path(model), code=code), steps) if is_run else Revisions(model, revisions, tokenizer)
