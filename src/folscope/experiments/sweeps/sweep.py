"""Seeds × arms: build each corpus once, then carry out the runs that have not finished."""

import hashlib
import json
from pathlib import Path
from typing import Any

import tomli_w
import torch

from folscope.data import building
from folscope.data.building import CorpusRecipe
from folscope.experiments.runs import measuring
from folscope.experiments.runs.edits import misjudged_steps, require_same_model, require_same_sources
from folscope.experiments.runs.preparation import disk_needed, earlier_run, peak_memory, require_test_sets
from folscope.experiments.runs.record_writer import probes_of
from folscope.experiments.runs.run_config import Config
from folscope.experiments.sweeps import cluster, launch
from folscope.experiments.sweeps.sweep_config import PlannedRun, SweepPlan
from folscope.model.guards import require_sound
from folscope.probes.interface import Probe
from folscope.progress import say
from folscope.store import capacity, migrations
from folscope.store.corpus_folder import MANIFEST
from folscope.store.extensions import as_text, is_built_in, may_be_same
from folscope.store.files import claim, refuse_if_occupied, write_text
from folscope.store.migrations import SUCCESSORS
from folscope.store.run_folder import RunFolder, has_begun_training
from folscope.store.sweep_folder import SWEEP, SweepInfo, config_file
from folscope.training.world import device_for


def sweep(plan: SweepPlan, out: Path, jobs: int | None = None, on_slurm: bool = False) -> list[str]:
    """Carry out a sweep in a folder, and return a line for each run that failed."""
    refuse_if_occupied(out, SWEEP)
    devices: set[str] = {run.config.train.device for run in plan.runs if run.wanted}
    slurm = cluster.SlurmExecutor(plan.config.slurm, out / "slurm", devices, jobs) if on_slurm else None
    runs = [run for run in plan.runs if run.wanted or (out / "runs" / run.name).exists()]
    corpora: dict[Path, CorpusRecipe] = {}
    waiting: list[tuple[PlannedRun, Path]] = []
    needed = 0
    for run, corpus, recipe in _with_corpora([run for run in runs if run.wanted], out):
        config = run.config
        corpora[corpus] = recipe
        probes = [probe for probe, _ in probes_of(config)]
        require_test_sets(probes, recipe.identity)
        info = earlier_run(out / "runs" / run.name, config.identity(recipe.identity))
        if info is None and config.model.users_code:
            require_sound(config.model.with_vocabulary(recipe.vocabulary), device_for("auto"))
        if info is None:
            needed += sum(disk_needed(config, recipe.vocabulary, recipe.tokens).values())
        if info is None or not _has_finished(RunFolder(out / "runs" / run.name, info), config, probes):
            waiting.append((run, corpus))
    needed += sum(recipe.bytes_on_disk for corpus, recipe in corpora.items() if not (corpus / MANIFEST).exists())
    capacity.require_space(out, needed)

    with claim(out, SWEEP):
        _store(plan, runs, out)
        wanted = sum(run.wanted for run in runs)
        for note in [*plan.notes, f"{wanted - len(waiting)} of {wanted} runs have finished."]:
            say(note)
        for corpus, recipe in corpora.items():
            building.build(recipe, corpus)
        todo = [launch.job_for(run.name, _without_users_claims(run.config), out, corpus) for run, corpus in waiting]
        on_gpu = any(run.config.train.device != "cpu" for run, _ in waiting)
        peak = max((peak_memory(run.config, corpora[corpus].vocabulary) for run, corpus in waiting), default=1)
        executor = slurm or launch.LocalExecutor(launch.slots(jobs, on_gpu, peak), on_gpu)
        return launch.carry_out(todo, executor, launch.Progress("runs", wanted, finished=wanted - len(waiting)))


def _store(plan: SweepPlan, runs: list[PlannedRun], out: Path) -> None:
    """Write sweep.json and the runs' configs, which are all that `folscope resume` needs."""
    arms: dict[str, list[str]] = {}
    for run in runs:
        arms.setdefault(run.arm, []).append(f"runs/{run.name}")
    claims = [as_text(claim) for claim in plan.claims if not is_built_in(claim)]
    slurm = plan.config.slurm.model_dump(exclude_defaults=True)
    questions = plan.config.model_dump(include={"law", "goal", "out_of"})
    SweepInfo(arms=arms, notes=plan.notes, grid=plan.grid, claims=claims, slurm=slurm, **questions).save(out)
    for run in runs:
        if run.wanted:
            write_text(config_file(out, run.name), tomli_w.dumps(_without_users_claims(run.config).as_table()))


def _with_corpora(runs: list[PlannedRun], out: Path) -> list[tuple[PlannedRun, Path, CorpusRecipe]]:
    """Give each run its corpus's folder and recipe. Runs share them if they have equal recipes and the same tasks."""
    recipes: dict[tuple[str, Any], CorpusRecipe] = {}
    folders: dict[tuple[str, Any], Path] = {}
    keys = []
    for run in runs:
        recipe = run.config.recipe()
        key = _digest(recipe.identity), run.config.task
        namesakes = sum(digest == key[0] for digest, _ in recipes)
        recipes.setdefault(key, recipe)
        folders.setdefault(key, out / "corpora" / (f"{key[0]}-{namesakes}" if namesakes else key[0]))
        keys.append(key)
        if has_begun_training(folder := out / "runs" / run.name):  # the hash may differ, and not the problems
            folders[key] = out / "corpora" / Path(RunFolder(folder).trained.corpus.path).name
    return [(run, folders[key], recipes[key]) for run, key in zip(runs, keys, strict=True)]


def _has_finished(run: RunFolder, config: Config, probes: list[Probe]) -> bool:
    """Say whether a run has ended whole, with these probes or their forerunners, and the user's code as it is now."""
    info, run.code = run.trained, config.code
    require_same_model(run, config)
    if info.step is None or info.step < config.train.last_step:
        return False
    succeeded = {new for old, new in SUCCESSORS.items() if run.has(old, info.step)}
    for probe in probes:
        if measuring.is_outdated(run, probe):
            return False
        users = info.user_probes.get(probe.name)
        if probe.code and (users is None or not may_be_same(users.code, probe.code)):
            return False
        if not probe.code and not run.has(probe.name, info.step) and probe.name not in succeeded:
            return False
    if not run.is_whole() or not (run.path / info.corpus.path / MANIFEST).exists() or run.corpus().damaged_files():
        return run.is_whole()
    require_same_sources(run, config, run.corpus(), config.used_sources)
    inputs = measuring.inputs_of(run, run.corpus(), config.task)
    snapshots = measuring.snapshots_of(run, inputs, torch.device("cpu"))
    if not all(measuring.repeats_its_records(run, probe, snapshots) for probe in probes):
        return False
    return not config.kind.has_prompts or not misjudged_steps(run, inputs.exam)


def _digest(recipe: dict[str, Any]) -> str:
    stored = migrations.corpus_identity_as_stored(recipe)
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:12]


def _without_users_claims(config: Config) -> Config:
    """Drop a user's claims from one run's config, since they are judged once, on all the runs together."""
    built_in = tuple(filter(is_built_in, config.claims))
    return config.model_copy(update={"claims": built_in})
