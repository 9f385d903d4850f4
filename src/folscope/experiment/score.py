"""Probes on models that are already trained: a run's snapshots, or a Hugging Face model and its revisions."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from folscope.corpus.check import statements_set
from folscope.errors import InputError
from folscope.experiment.measuring import measure, store_losses
from folscope.model import hf, weights
from folscope.probes import loss
from folscope.probes.catalogue import BUILT_IN, SAMPLES, Probe, find
from folscope.probes.subject import Material, Measure, Subject
from folscope.progress import say, track
from folscope.settings import differences
from folscope.store.corpus import TOKENIZER, Corpus
from folscope.store.files import FORMAT, claim, read_json, read_marker, refuse_if_occupied, sha256, write_json
from folscope.store.run import RUN, SWEEP, TRAINED_TOKENS, RunFolder
from folscope.text.tokenizer import Codec
from folscope.training.world import device_for


class _Snapshots:
    def __init__(self, run: RunFolder, steps: Sequence[int]) -> None:
        self.run, self.name = run, run.name
        self.steps = (
            [int(run.snapshot(step).stem) for step in steps] or run.snapshots() or [int(run.snapshot(None).stem)]
        )
        self.about = {key: run.info[key] for key in ("tokens_per_step", "priming_steps", "parameters")}
        self.identity: Any = run.info["identity"]

    def load(self, step: int) -> Any:
        return weights.load(self.run.snapshot(step))

    def material(self, corpus: Corpus | None) -> Material:
        own = corpus and corpus.fingerprint == self.run.info["corpus"]["fingerprint"]
        streams = list(self.run.streams(corpus).values()) if corpus and own else []
        trained = read_json(self.run.folder / TRAINED_TOKENS)
        return Material(Codec.load(self.run.folder / TOKENIZER), corpus, None, trained, streams)


class _Revisions:
    """A revision's step is the number in its name, as in Pythia's step1000."""

    def __init__(self, name: str, revisions: Sequence[str]) -> None:
        self.name = name
        self.about: dict[str, Any] = {}
        numbers = [
            re.search(r"(?:step|checkpoint|ckpt)[-_]?(\d+)|^(\d{1,9})$", own, re.IGNORECASE) for own in revisions
        ]
        steps = [int(found[1] or found[2]) if found else 0 for found in numbers]
        if len(revisions) > 1 and (not all(numbers) or len(set(steps)) < len(steps)):
            raise InputError("--revision: each of a series needs a step of its own in its name, as in step1000.")
        self.revisions: dict[int, str | None] = dict(zip(steps, revisions, strict=True)) or {0: None}
        self.identity: Any = {"name": name} | ({} if all(numbers) and numbers else {"revision": self.revisions[0]})
        if Path(name).is_dir() and not revisions:
            self.identity = {"files": [sha256(file)[:16] for file in sorted(Path(name).glob("*.safetensors"))]}
            if (Path(name) / "config.json").is_file():
                self.revisions = {read_json(Path(name) / "config.json").get("folscope_step", 0): None}
        self.steps = sorted(self.revisions)

    def _folder(self, step: int) -> Path:
        revision = self.revisions[step]
        return Path(self.name, revision) if revision and Path(self.name).is_dir() else hf.fetch(self.name, revision)

    def load(self, step: int) -> Any:
        self.folder = self._folder(step)
        model, self.tokenizer = hf.load(self.folder)
        return model

    def material(self, corpus: Corpus | None) -> Material:
        """Of the model that was last loaded."""
        theirs = self.tokenizer
        start = theirs.eos_token_id if theirs.bos_token_id is None else theirs.bos_token_id
        if start is None or not isinstance(getattr(theirs, "backend_tokenizer", None), Tokenizer):
            raise InputError(f"{self.name}: scoring needs a tokenizer.json with a start or an end-of-text token.")
        codec, trained = Codec.of(theirs.backend_tokenizer, start), self.folder / TRAINED_TOKENS
        return Material(codec, corpus, None, read_json(trained) if trained.exists() else None)


def score(
    model: str,
    out: Path,
    probes: Sequence[str | Measure] = (),
    corpus: Path | None = None,
    statements: Path | None = None,
    steps: Sequence[int] = (),
    revisions: Sequence[str] = (),
    per_token: bool = False,
    device: str = "auto",
) -> None:
    refuse_if_occupied(out, RUN)
    notes: list[str] = []
    own = statements_set(statements, notes) if statements else None
    models = _models(model, steps, revisions)
    sets = Corpus(corpus) if corpus else models.run.corpus() if isinstance(models, _Snapshots) and not own else None
    has = ["nothing", *["statements"] * bool(own or sets), *["corpus"] * bool(sets)]
    chosen = _chosen(probes, has, per_token)
    identity = {"model": models.identity, "corpus": sets and sets.fingerprint}
    identity["statements"] = own and hashlib.sha256(repr(own.examples).encode()).hexdigest()
    for note in notes:
        say(note)

    with claim(out, RUN):
        info = {"format": FORMAT, "model": models.name, "identity": identity, "notes": notes} | models.about
        if (out / RUN).exists():
            stored = read_marker(out / RUN, "run")
            if "model" not in stored or differences(stored["identity"], identity):
                raise InputError(
                    f"{out}: holds a run, or scores of another model, corpus or statements. Choose another folder."
                )
        folder, material = RunFolder(out, info), None
        for step in track(models.steps, "Scoring", len(models.steps)):
            due = [probe for probe in chosen if not folder.records_file(probe.name, step).exists()]
            if not due and not per_token:
                say(f"Step {step:,} is already scored.")
                continue
            loaded = models.load(step).to(device_for(device))
            material = material or models.material(sets)
            material.statements, subject = own, Subject(loaded, step, material)
            if not _heads_readable(subject, due, models.name, required=bool(probes)):
                due = [probe for probe in due if not probe.reads_heads]
            write_json(out / RUN, info)
            for probe in due:
                measure(folder, probe, subject)
            for name in loss.set_names(material) if per_token else ():
                store_losses(folder, subject, loss.prepared(subject, name))


def _models(model: str, steps: Sequence[int], revisions: Sequence[str]) -> _Snapshots | _Revisions:
    is_run = Path(model, RUN).exists() or Path(model, SWEEP).exists()
    if revisions if is_run else steps:
        raise InputError(f"{model}: choose a run's snapshots with --step, and a Hugging Face model's with --revision.")
    return _Snapshots(RunFolder(Path(model)), steps) if is_run else _Revisions(model, revisions)


def _chosen(probes: Sequence[str | Measure], has: list[str], per_token: bool) -> list[Probe]:
    """By default: on statements alone, their loss; else each cheap probe that has its material, and the pairs."""
    usual = ["loss", SAMPLES] if has[-1] == "statements" else ["loss", "dyck", "pairs", "circuits", SAMPLES]
    chosen = list(map(find, probes)) or [probe for probe in BUILT_IN if probe.name in usual and probe.needs in has]
    for name, needs in [(probe.name, probe.needs) for probe in chosen] + [("--per-token", "statements")] * per_token:
        if needs not in has:
            raise InputError(f"{name} needs --corpus DIR{' or --statements FILE' * (needs == 'statements')}.")
    return chosen


def _heads_readable(subject: Subject, probes: list[Probe], name: str, required: bool) -> bool:
    try:
        return any(probe.reads_heads for probe in probes) and subject.gpt is not None
    except InputError as cause:
        if required or all(probe.reads_heads for probe in probes):
            raise InputError(f"{name}: {cause}.") from None
        say(f"{name}: no circuit measures: {cause}.")
        return False
