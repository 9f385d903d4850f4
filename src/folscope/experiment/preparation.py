"""Everything before the first step: the checks, the corpus, the other sources and run.json."""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from folscope import reading
from folscope.corpus import build, sources, stored
from folscope.errors import InputError
from folscope.experiment.cadence import schedule
from folscope.experiment.config import Config
from folscope.experiment.measuring import tokens_in
from folscope.model.gpt import parameter_count
from folscope.progress import say
from folscope.settings import differences, dotted
from folscope.store.corpus import MANIFEST, NOTES, TOKENIZER, Corpus
from folscope.store.files import FORMAT, read_marker, write_json, write_text
from folscope.store.run import RUN, TRAINED_TOKENS, RunFolder
from folscope.training.config import CORPUS
from folscope.training.plan import windows_used
from folscope.training.world import World

# These change how a run is carried out, and may differ when it is resumed.
FREE_KEYS = {"stop_at", "micro_batch", "checkpoint_every", "device", "compile", "tensorboard"}
_LIBRARIES = ("folscope", "torch", "numpy", "tokenizers", "z3-solver")


def identity(config: Config, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """What decides a run's numbers. Prose may be vast, so it counts by its files' names and sizes."""
    own = config.model_dump(mode="json", exclude={"train": FREE_KEYS | {"prose"}, "sources": True}) | dict(recipe)
    own["sources"] = {name: source.model_dump(mode="json") for name, source in config.used_sources.items()}
    for name, source in config.used_sources.items():
        if source.path:
            listing = repr([(file.name, file.stat().st_size) for file in sources.prose_files(source.path)])
            own["sources"][name]["path"] = "files:" + hashlib.sha256(listing.encode()).hexdigest()[:16]
    return own


def disk_needed(config: Config, vocabulary: int) -> dict[str, int]:
    """In bytes, the corpus aside. A third checkpoint exists while it is being written."""
    weights, train = 4 * parameter_count(config.model.with_vocabulary(vocabulary)), config.train
    saved = {step for step in schedule(config, train.snapshots) if step <= train.last_step} | {train.last_step}
    rows = windows_used(train.curriculum, train.batch, train.steps)
    return {
        "snapshots": weights * len(saved),
        "checkpoints": 3 * 3 * weights,
        "sources": int(2.5 * config.model.context * sum(rows[name] for name in config.used_sources)),
    }


class Preparation:
    """Making one checks all that can be checked without writing anything."""

    def __init__(self, config: Config, out: Path, corpus: Path | None, asked: Mapping[str, Any]) -> None:
        self.config, self.out, self.shared = config, out, corpus
        if corpus:
            given = Corpus(corpus)
            self.recipe, vocabulary, needed = given.manifest["config"], given.manifest["vocabulary"], 0
            _refuse_other_corpus(config, given, asked)
        else:
            self.ingredients = build.ingredients(config.corpus, config.eval)
            self.recipe, vocabulary = build.recipe(config.corpus, config.eval), self.ingredients.codec.size
            needed = 0 if (out / CORPUS / MANIFEST).exists() else self.ingredients.bytes_on_disk
        self.identity = identity(config, self.recipe)
        for source in config.used_sources.values():
            if source.path and not any(text.strip() for text in sources.documents(source)):
                raise InputError(f"{source.path}: there is no text in it.")
        if config.train.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise InputError('train.tensorboard needs the tensorboard extra: pip install ".[tensorboard]"')
        written = sum(path.stat().st_size for path in out.glob("*/[0-9]*.safetensors"))
        build.require_space(out, needed + sum(disk_needed(config, vocabulary).values()) - written)

    def carry_out(self, world: World) -> None:
        """Needs the folder's lock."""
        config, out = self.config, self.out
        info = read_marker(out / RUN, "run") if (out / RUN).exists() else {}
        if "model" in info:
            raise InputError(f"{out}: holds the scores of {info['model']}. Choose another folder.")
        if "corpus" in info and (changed := differences(info["identity"], self.identity)):
            raise InputError(f"{out}: holds a run with another config: {'; '.join(changed)}. Choose another folder.")
        if "corpus" not in info:
            write_json(out / RUN, {"format": FORMAT})
        corpus = Corpus(self.shared) if self.shared else build.build(self.ingredients, out / CORPUS)
        corpus.verify()
        if "corpus" not in info:
            info = self._first_info(corpus)
        elif info["corpus"]["fingerprint"] != corpus.fingerprint:
            raise InputError(f"{corpus.folder}: not the corpus that this run began with: its checksums differ.")
        info["corpus"]["path"] = os.path.relpath(corpus.folder.resolve(), out.resolve())
        info["config"] = config.model_dump(mode="json") | (self.recipe if self.shared else {})
        info["provenance"] += [own for own in [_provenance(world)] if own not in info["provenance"]]
        write_json(out / RUN, info)

    def _first_info(self, corpus: Corpus) -> dict[str, Any]:
        config, out, codec = self.config, self.out, stored.codec_of(corpus)
        train, notes = config.train, [line for _, line in reading.lines(corpus.folder / NOTES)]
        rows = windows_used(train.curriculum, train.batch, train.steps)
        sizes = {CORPUS: corpus.manifest["tokens"]} if CORPUS in rows else {}
        for name, source in config.used_sources.items():
            needed, folder = rows[name] * config.model.context + 1, out / "sources" / name
            shutil.rmtree(folder, ignore_errors=True)
            sizes[name] = sources.store(name, source, corpus, codec, needed, config.corpus.seed or 0, folder)
            if not sizes[name]:
                raise InputError(f"sources.{name}: no example of the corpus matches it.")
            if source.kind == "prose" and sizes[name] < needed:
                notes.append(
                    f"Warning: {source.path} has {sizes[name]:,} tokens and training takes {needed:,}, "
                    "so the prose will repeat."
                )
                say(notes[-1])
        info = {
            "format": FORMAT,
            "identity": self.identity,
            "corpus": {
                "fingerprint": corpus.fingerprint,
                "path": os.path.relpath(corpus.folder.resolve(), out.resolve()),
            },
            "sources": sizes,
            "curriculum": train.curriculum,
            "priming_steps": config.priming_steps,
            "tokens_per_step": train.batch * config.model.context,
            "parameters": parameter_count(config.model.with_vocabulary(codec.size)),
            "samples": stored.samples(corpus, 6),
            "notes": notes,
            "provenance": [],
        }
        write_text(out / TOKENIZER, reading.text(corpus.folder / TOKENIZER))
        write_json(out / TRAINED_TOKENS, tokens_in(RunFolder(out, info).streams(corpus).values(), codec.size))
        return info


def _refuse_other_corpus(config: Config, corpus: Corpus, asked: Mapping[str, Any]) -> None:
    """A given corpus overrules a preset's settings, but not those that the user spelt out."""
    has, wants = dotted(corpus.manifest["config"]), dotted(build.recipe(config.corpus, config.eval))
    for key in dotted(asked):
        if key.startswith(("corpus.", "eval.")) and wants.get(key) != has.get(key):
            raise InputError(
                f"{corpus.folder}: was built with {key} = {has.get(key)!r}. Drop that setting, or --corpus."
            )


def _provenance(world: World) -> dict[str, Any]:
    root = Path(__file__).parents[3]
    commit = None
    if (root / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
        commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    on_gpu = world.device.type == "cuda"
    return {
        "versions": {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES},
        "commit": commit,
        "hardware": torch.cuda.get_device_name()
        if on_gpu
        else f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "threads": torch.get_num_threads(),
        "processes": world.size,
    }
