"""Seeds × arms: build each corpus once, then carry out the runs that have not finished."""

import hashlib
import json
import sys
from pathlib import Path

from folscope.corpus import build
from folscope.errors import InputError
from folscope.experiment import launch
from folscope.experiment.arms import Sweep
from folscope.experiment.journal import probes_of
from folscope.experiment.preparation import disk_needed, identity
from folscope.progress import say
from folscope.settings import differences
from folscope.store.corpus import MANIFEST
from folscope.store.files import FORMAT, claim, read_marker, refuse_if_occupied, write_json, write_text
from folscope.store.run import RUN, SWEEP


def sweep(plan: Sweep, out: Path, jobs: int | None = None, on_slurm: bool = False) -> list[str]:
    """Returns a line for each run that failed."""
    refuse_if_occupied(out, SWEEP)
    if on_slurm:
        launch.require_slurm()
    corpora: dict[Path, build.Ingredients] = {}
    arms: dict[str, list[str]] = {}
    waiting, needed = [], 0
    for arm, name, config in plan.runs:
        probes_of(config)
        given = next((own for own in corpora.values() if (own.config, own.tests) == (config.corpus, config.eval)), None)
        given = given or build.ingredients(config.corpus, config.eval)
        recipe = build.recipe(config.corpus, config.eval)
        corpus = out / "corpora" / hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:12]
        corpora[corpus], folder = given, out / "runs" / name
        info = read_marker(folder / RUN, "run") if (folder / RUN).exists() else {}
        wanted = identity(config, recipe)
        if changed := differences(info.get("identity", wanted), wanted):
            raise InputError(f"{folder}: holds a run with another config: {'; '.join(changed)}. Choose another folder.")
        arms.setdefault(arm, []).append(f"runs/{name}")
        if info.get("step", -1) < config.train.last_step:
            file = out / "configs" / f"{name}.toml"
            command = ["-m", "folscope", "run", str(file), "--out", str(folder), "--corpus", str(corpus), "--no-report"]
            waiting.append(
                (launch.Job(name, [sys.executable, *command], folder, out / "logs" / f"{name}.log"), file, config)
            )
            needed += 0 if info else sum(disk_needed(config, given.codec.size).values())
    needed += sum(given.bytes_on_disk for corpus, given in corpora.items() if not (corpus / MANIFEST).exists())
    build.require_space(out, needed)

    with claim(out, SWEEP):
        write_json(out / SWEEP, {"format": FORMAT, "arms": arms, "notes": plan.notes})
        for note in [*plan.notes, f"{len(plan.runs) - len(waiting)} of {len(plan.runs)} runs have finished."]:
            say(note)
        for corpus, given in corpora.items():
            build.build(given, corpus)
        for _, file, config in waiting:
            write_text(file, config.as_toml())
        todo = [job for job, _, _ in waiting]
        on_gpu = any(config.train.device != "cpu" for _, _, config in waiting)
        return launch.on_slurm(todo, plan.slurm, out / "slurm") if on_slurm else launch.here(todo, jobs, on_gpu)
