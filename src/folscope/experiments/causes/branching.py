"""A branch: a run that takes over its parent's past, and trains on from some step with a change."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from folscope.data.corpus_kinds import kind_of_corpus
from folscope.data.lookup import require_judges, require_same_tasks
from folscope.data.tags import TagGroups
from folscope.errors import MADE_AGAIN, InputError
from folscope.experiments.causes.ablated_data import Data, Omission
from folscope.experiments.causes.branch_config import BranchRequest, with_curriculum
from folscope.experiments.runs import replay
from folscope.experiments.runs.edits import require_same_judge, require_same_model, require_same_sources
from folscope.experiments.runs.measuring import inputs_of
from folscope.experiments.runs.practice import attempts_of
from folscope.experiments.runs.preparation import (
    disk_needed,
    earlier_run,
    notes_on_attempts,
    require_test_sets,
    store_sources,
    store_tokenizer,
)
from folscope.experiments.runs.record_writer import probes_of
from folscope.experiments.runs.run import train_in
from folscope.experiments.runs.run_config import Config
from folscope.experiments.runs.seen import changes_of
from folscope.progress import say
from folscope.store import capacity, contents, extensions
from folscope.store.corpus_folder import Corpus
from folscope.store.files import claim, refuse_if_occupied, write_array, write_json
from folscope.store.records import DETAIL_KINDS
from folscope.store.run_folder import RUN, RunFolder
from folscope.store.run_info import Begun, CorpusLink, Fork, Lineage, StoredConfig, Trained
from folscope.store.shards import TokenStream
from folscope.training import checkpoints, machine
from folscope.training.hyperparameters import CORPUS
from folscope.training.plan import stretch_of
from folscope.training.world import joined


def branch(parent: RunFolder, request: BranchRequest, out: Path, moved_corpus: Path | None = None) -> bool:
    """Begin a branch or continue it, and return whether this process is the one that writes."""
    config, corpus = request.config, parent.corpus(moved_corpus)
    probes = probes_of(config)
    require_test_sets([probe for probe, _ in probes], corpus.identity)
    require_same_model(parent, config)
    require_same_tasks(corpus, request.tasks)
    require_judges(corpus, request.tasks)
    replay.require_step(parent, request.at, "--at")
    with joined(config.train.device) as world, ExitStack() as lock:
        machine.require_compiler(config.train, world.device)

        def prepare() -> Trained | None:
            """Returns what run.json will hold once the first state is stored, or None if it has been."""
            refuse_if_occupied(out, RUN)
            earlier = earlier_run(out, _identity(parent, request))
            if earlier is None:
                return _new_branch(parent, corpus, request, out, lock)
            own_sources = config.used_sources.keys() - parent.trained.sources.keys()
            require_same_sources(RunFolder(out, earlier), config, corpus, own_sources)
            lock.enter_context(claim(out, RUN))
            return None

        if info := world.from_first(prepare):
            training = replay.training_of(parent, config.train.model_dump())
            for state in replay.replay(parent, corpus, [request.at], training, world, info.notes):
                if world.rank == 0:
                    checkpoints.save(state, RunFolder(out, info).start)
        world.from_first(lambda: _save_info(RunFolder(out, info), parent, config, corpus))
        train_in(config, RunFolder(out), probes, world, request.tasks)
        return world.rank == 0


def _identity(parent: RunFolder, request: BranchRequest) -> dict[str, object]:
    """Return the parent's identity with what was changed, so that equal branches of several seeds make one arm."""
    changed = {"at": request.at, "without": sorted(request.without), "set": request.stated}
    of_parent = parent.info.identity.get("branch")
    return parent.info.identity | {"branch": changed | ({"of": of_parent} if of_parent else {})}


def _new_branch(parent: RunFolder, corpus: Corpus, request: BranchRequest, out: Path, lock: ExitStack) -> Trained:
    config, inherited = request.config, parent.trained
    corpus.verify()
    lost = [path for path in parent.lost_files() if path.parent.exists()]  # a whole folder is deleted on purpose
    if lost := [path for path in lost if path.exists() or path.suffix == ".parquet"]:
        raise InputError(f"{lost[0]}: the file is missing or damaged. {MADE_AGAIN}")
    if config.kind.has_prompts:
        require_same_judge(parent, inputs_of(parent, corpus, request.tasks).exam)
    for name, source in config.used_sources.items():
        if name not in inherited.sources:
            source.check()
    on_attempts = notes_on_attempts(config, corpus, request.tasks)
    needed = disk_needed(config, corpus.manifest["vocabulary"], corpus.manifest["tokens"])
    capacity.require_space(out, sum(needed.values()))
    groups = kind_of_corpus(corpus).groups(corpus)
    streams = {CORPUS: corpus.stream} | parent.streams(corpus)
    has_new_sources = any(name not in streams for name in config.stored_sources)
    omission = None if has_new_sources else _omission(parent, request, groups, streams)  # before anything is written

    lock.enter_context(claim(out, RUN))
    write_json(out / RUN, Begun().model_dump())
    for name in ("records", "snapshots", *DETAIL_KINDS, "sources", "changes", "start"):
        contents.discard(out / name)  # what an earlier try left
        if name in ("sources", "changes") and (parent.path / name).exists():
            shutil.copytree(parent.path / name, out / name, dirs_exist_ok=True)
    for name in attempts_of(parent):  # the branch samples its own from here on
        for path in (out / "sources" / name).glob("[0-9]*.*"):
            if path.stem.isdecimal() and int(path.stem) >= request.at:
                path.unlink()
    notes = list(request.notes) + [note for note in on_attempts if note not in inherited.notes]
    sizes = store_sources(config, corpus, out, notes, inherited.sources)
    streams |= {name: TokenStream(out / "sources" / name) for name in sizes if name != CORPUS}
    omission = omission or _omission(parent, request, groups, streams)
    if any(CORPUS in mix for _, mix in omission.curriculum):
        sizes[CORPUS] = corpus.manifest["tokens"]
    if request.without:
        names = ", ".join(request.without)
        notes.append(f"Left out after step {request.at:,}: {names}, with {omission.share:.2%} of the tokens.")
    if request.stated:
        changed = [f"{key} = {value}" for key, value in request.stated.items() if not key.startswith("sources.")]
        notes.append(f"Changed after step {request.at:,}: {', '.join(changed)}.")
    for note in notes:
        say(note)

    lineage = _lineage(parent, request, omission, out)
    info = inherited.model_copy(deep=True)
    info.kind, info.identity, info.lineage = "branched", _identity(parent, request), lineage
    info.sources, info.notes, info.origin = sizes, inherited.notes + notes, config.origin
    if request.at < config.origin and not config.is_all_prose(omission.curriculum[0][1]):
        info.origin = request.at  # without its prose, the first stage ends here
    info.curriculum = config.train.curriculum
    if omission.curriculum != request.later_curriculum:
        info.curriculum = stretch_of(info.curriculum, 0, request.at) + omission.curriculum
    info.step, info.seconds, info.provenance, info.contents = None, {}, [], {}
    folder = RunFolder(out, info)
    folder.copy_past(parent, request.at)
    if omission.ratios is not None:
        write_array(folder.ratios_file(len(lineage.forks) - 1), omission.ratios)
    store_tokenizer(folder, corpus)
    return info


def _omission(
    parent: RunFolder, request: BranchRequest, groups: TagGroups, streams: dict[str, TokenStream]
) -> Omission:
    data = Data(groups, streams, request.later_curriculum, changes_of(parent), parent.trained.config)
    omission = data.without(request.without, "--without", request.shares)
    if request.without and not omission.share:
        raise InputError(f"--without: after step {request.at:,}, the run trains on none of that.")
    return omission


def _lineage(parent: RunFolder, request: BranchRequest, omission: Omission, out: Path) -> Lineage:
    inherited, order_seed = parent.trained, request.config.train.order_seed
    fork = Fork(
        step=request.at,
        without=request.without,
        curriculum=omission.curriculum,
        remixes=request.remixes,
        has_ratios=omission.ratios is not None,
        order_seed=None if order_seed == inherited.config.train.model_dump()["order_seed"] else order_seed,
    )
    return Lineage(
        parent=os.path.relpath(parent.path.resolve(), out.resolve()),
        parent_identity=inherited.identity,
        first_training=inherited.lineage.first_training if inherited.lineage else inherited.config.train,
        forks=[*(inherited.lineage.forks if inherited.lineage else []), fork],
    )


def _save_info(folder: RunFolder, parent: RunFolder, config: Config, corpus: Corpus) -> None:
    info = folder.trained
    table = config.model_dump(mode="json")
    if info.curriculum != config.train.curriculum:
        table = Config(**with_curriculum(table, info.curriculum)).model_dump(mode="json")
    of_corpus = info.config.model_dump(include={"task", "problems", "corpus", "eval"})
    info.config = StoredConfig(**table | of_corpus)
    info.corpus = CorpusLink.between(folder.path, corpus)
    assert info.lineage is not None
    info.lineage.parent = os.path.relpath(parent.path.resolve(), folder.path.resolve())
    info.claim_sets = list(filter(extensions.is_built_in, config.claims))
    folder.save_info()
