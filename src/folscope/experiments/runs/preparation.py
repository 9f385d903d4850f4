"""Everything before the first step: the checks, the corpus, the other sources and run.json."""

import importlib.util
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from folscope.data import building, sources
from folscope.data.building import CorpusRecipe
from folscope.data.lookup import require_same_tasks
from folscope.data.sources import Chunk, SourceInputs
from folscope.data.tokenizer import codec_of
from folscope.errors import InputError, holds_another
from folscope.experiments.runs.ancestors import ancestor_of
from folscope.experiments.runs.practice import tasks_of
from folscope.experiments.runs.run_config import Config, refuse_idle_settings, refuse_overruled_settings, snapshot_steps
from folscope.model.guards import require_sound
from folscope.model.models import parameter_count
from folscope.probes.interface import Probe
from folscope.probes.registry import reads_statements
from folscope.progress import say
from folscope.store import capacity, contents, extensions, reading
from folscope.store.corpus_folder import MANIFEST, NOTES, TOKENIZER, Corpus
from folscope.store.files import write_json, write_text
from folscope.store.run_folder import RUN, TRAINED_TOKENS, RunFolder, has_begun_training
from folscope.store.run_info import Begun, CorpusLink, Scored, StoredConfig, Trained, read_run_info
from folscope.store.sections import differences, dotted
from folscope.store.shards import TokenStream
from folscope.training import machine
from folscope.training.hyperparameters import CORPUS
from folscope.training.plan import rows_used
from folscope.training.world import World

_SAMPLES = 6
_BYTES_A_PARAMETER = 16  # the weight, its gradient, and AdamW's two means
_BYTES_OF_LIBRARIES = 10**9
_MANY = 0.1  # of the tokens, in examples that exceed a window


def disk_needed(config: Config, vocabulary: int, corpus_tokens: int) -> dict[str, int]:
    """Return the bytes that a run stores beside its corpus. A third checkpoint exists while one is being written."""
    train = config.train
    weights = 4 * parameter_count(config.model.with_vocabulary(vocabulary))
    snapshots = {step for step in snapshot_steps(config) if step <= train.last_step} | {train.last_step}
    rows = rows_used(train.curriculum, train.batch, train.steps)  # a source's size sets its order, so not `last_step`
    tokens = 0
    for name, source in config.stored_sources.items():
        taken = rows[name] * config.model.context
        tokens += min(taken, corpus_tokens or taken) if source.comes_from_corpus else taken  # each example once
    return {
        "snapshots": weights * len(snapshots),
        "checkpoints": min(3, 1 + train.last_step // train.checkpoint_every) * 3 * weights,
        "sources": int(2.5 * tokens),
    }


def earlier_run(folder: Path, identity: Mapping[str, Any]) -> Trained | None:
    """Return the run that has begun to train in this folder, if any, and refuse one of another identity."""
    info = read_run_info(folder / RUN) if (folder / RUN).exists() else Begun()
    if isinstance(info, Scored):
        raise InputError(f"{folder}: holds the scores of {info.model}. Choose another folder.")
    if isinstance(info, Begun):
        return None
    if changed := differences(extensions.without_hashes(info.identity), extensions.without_hashes(identity)):
        raise holds_another(folder, "a run with another config", changed)
    return info


def require_test_sets(probes: Iterable[Probe], recipe: Mapping[str, Any]) -> None:
    """Refuse a probe whose test sets a corpus of this identity lacks."""
    for probe in probes:
        if not probe.code and reads_statements(probe.name) and "eval" not in recipe:
            raise InputError(f'The probe "{probe.name}" reads the study\'s corpus, and this task has none.')
        if probe.family and not recipe["eval"].get(probe.family):
            raise InputError(
                f'The probe "{probe.name}" needs a corpus that was built with eval.{probe.family} above 0.'
            )


def require_resources(
    config: Config, vocabulary: int, corpus_tokens: int, out: Path, world: World, corpus_bytes: int = 0
) -> None:
    """Refuse a run that does not fit these processes, libraries, memory or disk."""
    if config.train.batch < world.size:
        raise InputError(f"train.batch is {config.train.batch}, too few rows for {world.size} processes.")
    if config.train.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError('train.tensorboard needs the tensorboard extra: pip install ".[tensorboard]"')
    if shortage := memory_needed(config, vocabulary, world)[1]:
        raise InputError(f"The model is too large: {shortage}. Lower its size, or train.micro_batch.")
    written = sum(path.stat().st_size for path in out.glob("*/[0-9]*.safetensors"))
    capacity.require_space(out, corpus_bytes + sum(disk_needed(config, vocabulary, corpus_tokens).values()) - written)


class Preparation:
    """The setting up of a run's folder. Making one checks all that can be checked without writing anything.

    `asked` has the settings that the user spelt out. It is None if they have been checked, as for a sweep's job.
    """

    def __init__(
        self, config: Config, out: Path, corpus: Path | None, asked: Mapping[str, Any] | None, world: World
    ) -> None:
        self.config = config
        self.out = out
        self.shared = Corpus(corpus) if corpus else None
        self.recipe = config.recipe()
        if asked is not None and not has_begun_training(out):
            refuse_overruled_settings([config], asked)
            refuse_idle_settings([config], asked)
        if self.shared:
            if asked is not None:
                _refuse_other_corpus(self.recipe, config.task, self.shared, asked)
            self.corpus_identity = self.shared.identity
            vocabulary, tokens, corpus_bytes = self.shared.manifest["vocabulary"], self.shared.manifest["tokens"], 0
        else:
            self.corpus_identity = self.recipe.identity
            vocabulary, tokens = self.recipe.vocabulary, self.recipe.tokens
            corpus_bytes = 0 if (out / CORPUS / MANIFEST).exists() else self.recipe.bytes_on_disk
        if config.model.users_code:
            require_sound(config.model.with_vocabulary(vocabulary), world.device)
        self.identity = config.identity(self.corpus_identity)
        for source in config.used_sources.values():
            source.check()
        require_resources(config, vocabulary, tokens, out, world, corpus_bytes)

    def carry_out(self) -> None:
        """Build the corpus, store the other sources and write run.json. Call this with the folder's lock."""
        info = earlier_run(self.out, self.identity)
        if info is None:
            shared = str(self.shared.folder.resolve()) if self.shared else None
            write_json(self.out / RUN, Begun(config=self.config.as_table(), corpus=shared).model_dump())
        corpus = self.shared or building.build(self.recipe, self.out / CORPUS)
        corpus.verify()
        if corpus.manifest.get("longest", 0) > self.config.model.context:
            raise InputError(f"{corpus.folder}: its longest example needs model.context={corpus.manifest['longest']}.")
        link = CorpusLink.between(self.out, corpus)
        overruled = self.corpus_identity.keys() - {"task"} if self.shared else ()
        table = self.config.model_dump(mode="json") | {section: self.corpus_identity[section] for section in overruled}
        stored_config = StoredConfig(**table)
        if info is None:
            info = self._first_info(corpus, link, stored_config)
        elif info.corpus.fingerprint != corpus.fingerprint:
            raise InputError(f"{corpus.folder}: not the corpus that this run began with: its checksums differ.")
        info.corpus = link
        info.config = stored_config
        info.claim_sets = list(filter(extensions.is_built_in, self.config.claims))
        RunFolder(self.out, info).save_info()

    def _first_info(self, corpus: Corpus, link: CorpusLink, stored_config: StoredConfig) -> Trained:
        config, codec = self.config, codec_of(corpus)
        if config.train.init:
            ancestor_of(config.train.init).require_tokens_in(codec)
        warnings: list[str] = []
        info = Trained(
            identity=self.identity | {"task": corpus.identity["task"]},
            config=stored_config,
            corpus=link,
            sources=store_sources(config, corpus, self.out, warnings),
            curriculum=config.train.curriculum,
            origin=config.origin,
            tokens_per_step=config.train.batch * config.model.context,
            parameters=parameter_count(config.model.with_vocabulary(codec.size)),
            sets=corpus.sets,
            samples=config.kind.samples(corpus, _SAMPLES),
        )
        warnings += notes_on_attempts(config, corpus, config.task)
        streams = RunFolder(self.out, info).streams(corpus)
        for name, stream in streams.items():
            warnings += _too_long(name, stream, config)
        for warning in warnings:
            say(warning)
        info.notes = [line for _, line in reading.lines(corpus.folder / NOTES)] + warnings
        store_tokenizer(RunFolder(self.out, info), corpus)
        return info


def store_sources(
    config: Config, corpus: Corpus, out: Path, warnings: list[str], stored_already: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Store the sources that are not `stored_already`, and return the number of tokens of each source."""
    rows = rows_used(config.train.curriculum, config.train.batch, config.train.steps)
    sizes = ({CORPUS: corpus.manifest["tokens"]} if CORPUS in rows else {}) | dict(stored_already or {})
    for name, source in config.stored_sources.items():
        needed = rows[name] * config.model.context + 1
        is_new = name not in sizes
        if is_new:
            sizes[name] = store_source(name, config, corpus, needed, out)
        if not sizes[name]:
            cause = "no example of the corpus matches it" if source.comes_from_corpus else "it has no text"
            raise InputError(f"sources.{name}: {cause}.")
        if sizes[name] < needed and not (is_new and source.comes_from_corpus):
            warnings.append(
                f'Warning: the source "{name}" has {sizes[name]:,} tokens and training takes {needed:,}, '
                "so it will repeat."
            )
    return sizes


def notes_on_attempts(config: Config, corpus: Corpus, tasks: Sequence[Any]) -> list[str]:
    """Say which attempts are not trained on as the model wrote them."""
    tidying = [name for name, one in config.attempts.items() if one.tidy and one.objective == "expert-iteration"]
    tidy_tasks = [task.name for task in tasks_of(corpus, tasks) if task.tidy] if config.attempts else []
    return [
        f'The task "{task}" tidies each attempt of "{name}" before it is trained on. That is not the model\'s work.'
        for name in tidying
        for task in tidy_tasks
    ]


def store_source(name: str, config: Config, corpus: Corpus, tokens: int, out: Path) -> int:
    folder = out / "sources" / name
    contents.discard(folder)
    return sources.store(chunks_of(name, config, corpus), tokens, folder)


def chunks_of(name: str, config: Config, corpus: Corpus, seed: int | None = None) -> Iterator[Chunk]:
    """Yield a source's examples. Where rows hold whole examples, a user's long text becomes several."""
    source, codec = config.sources[name], codec_of(corpus)
    seed = config.corpus.seed if seed is None else seed
    for chunk in source.chunks(SourceInputs(name, corpus, codec, seed or 0)):
        is_split = source.is_users and _packs_whole_examples(config)
        yield chunk.split(config.model.context, codec.end) if is_split else chunk


def _packs_whole_examples(config: Config) -> bool:
    return config.train.rows == "examples" or config.kind.has_prompts


def _too_long(name: str, stream: TokenStream, config: Config) -> list[str]:
    """Warn of examples that exceed the context. The first shard stands for all, as they are in random order."""
    lengths, context = next(iter(stream)).lengths, config.model.context
    if _packs_whole_examples(config) and lengths.max() > context:
        lost = (lengths - context).clip(0).sum() / lengths.sum()
        return [
            f'Warning: {100 * np.mean(lengths > context):.2g}% of the examples of "{name}" are longer than '
            f"model.context, and are cut at {context:,} tokens. That leaves out their ends, {100 * lost:.2g}% of all "
            f"tokens. To train on them whole, set model.context={lengths.max()}."
        ]
    if (share := lengths[lengths > context].sum() / lengths.sum()) >= _MANY and not config.is_all_prose([name]):
        return [
            f'Warning: {share:.0%} of the tokens of "{name}" are in examples longer than model.context, which is '
            f"{context}. The model never sees those whole."
        ]
    return []


def store_tokenizer(folder: RunFolder, corpus: Corpus) -> None:
    """Copy the corpus's tokenizer into a run, with the list of the tokens that its sources have."""
    present = np.full(corpus.manifest["vocabulary"], False)
    for shard in (shard for stream in folder.streams(corpus).values() or [corpus.stream] for shard in stream):
        present[shard.tokens] = True
    write_text(folder.path / TOKENIZER, reading.text(corpus.folder / TOKENIZER))
    write_json(folder.path / TRAINED_TOKENS, np.flatnonzero(present).tolist())


def memory_needed(config: Config, vocabulary: int, world: World) -> tuple[int, str | None]:
    """Return the bytes of tensors in training, and a description of the shortage if the device has fewer."""
    model = config.model.with_vocabulary(vocabulary)
    rows = machine.micro_batch(model, config.train, world)
    activations = rows * machine.bytes_per_row(model, config.train, world.device)
    needed = _BYTES_A_PARAMETER * parameter_count(model) + activations
    on_gpu = world.device.type == "cuda"
    has = torch.cuda.mem_get_info(world.device)[1] if on_gpu else capacity.main_memory()
    device = "the GPU" if on_gpu else "this machine"
    shortage = f"it needs about {decimal(needed)} of memory, and {device} has {decimal(has)}"
    return needed, shortage if needed > has else None


def peak_memory(config: Config, vocabulary: int) -> int:
    """Estimate the bytes of a whole run on a CPU. Probes and checkpoints take as much again as training."""
    tensors, _ = memory_needed(config, vocabulary, World(torch.device("cpu")))
    return _BYTES_OF_LIBRARIES + 2 * tensors


def _refuse_other_corpus(recipe: CorpusRecipe, tasks: Sequence[Any], corpus: Corpus, asked: Mapping[str, Any]) -> None:
    """Refuse a given corpus that contradicts a setting which the user spelt out. It may overrule a preset's."""
    has = extensions.without_hashes(corpus.identity)
    wants = extensions.without_hashes(recipe.identity)
    if has.get("task") != wants.get("task"):
        raise InputError(f"{corpus.folder}: was built for another task. Drop --corpus.")
    if has.get("problems.inherits") != wants.get("problems.inherits"):
        raise InputError(f"{corpus.folder}: was built for another train.init. Drop --corpus.")
    for key in dotted(asked):
        if key.startswith(("corpus.", "eval.", "problems.")) and wants.get(key) != has.get(key):
            built = f"with {key} = {has[key]!r}" if has.get(key) is not None else f"without {key}"
            raise InputError(f"{corpus.folder}: was built {built}. Drop that setting, or --corpus.")
    if has == wants:
        recipe.require_current(corpus)
    else:
        require_same_tasks(corpus, tasks)
