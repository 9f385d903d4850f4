"""A sweep's config, and the runs that it stands for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from folscope.errors import InputError
from folscope.experiment.config import Config, FolderName, merged, read
from folscope.settings import Count, Natural, Section, validated

MAIN = "main"
_MOST_SEEDS = 1000


def _counted(given: Any) -> Any:
    """3 means the seeds 0, 1 and 2."""
    if isinstance(given, str):
        return given.strip("[]").split(",")
    return list(range(min(given, _MOST_SEEDS + 1))) if isinstance(given, int) else given


class Seeds(Section):
    """With `vary`, the other of the two seeds stays that of the base config."""

    seeds: Annotated[tuple[Natural, ...], BeforeValidator(_counted), Field(min_length=1, max_length=_MOST_SEEDS)] = (
        0,
        1,
        2,
    )
    vary: Literal["both", "weights", "order"] = "both"


class Slurm(Section):
    """What each run asks the cluster for."""

    partition: str | None = None
    account: str | None = None
    minutes: Count = 1440
    gpus: Natural = 0
    cpus: Count = 1
    memory_gb: Count | None = None


class SweepConfig(Seeds):
    arms: dict[FolderName, dict[str, Any]] = Field(default_factory=dict)
    prose: Path | None = None
    slurm: Slurm = Slurm()


class Planned(NamedTuple):
    arm: str
    name: str
    config: Config


class Sweep(NamedTuple):
    runs: list[Planned]
    slurm: Slurm
    notes: list[str]


def load_sweep(source: str | Path, settings: Sequence[str] = ()) -> Sweep:
    """All runs share the base config's corpus seed, so arms with the same corpus settings share a corpus."""
    base = read(source, settings)
    sweep = validated(SweepConfig, {key: base.pop(key) for key in SweepConfig.model_fields if key in base}, str(source))
    first = validated(Config, base, str(source)).seeded()
    runs, notes = [], []
    for arm, changes in sorted((sweep.arms or {MAIN: {}}).items(), key=lambda item: item[0] != MAIN):
        where, table = f"{source}, arm {arm}", merged(merged(base, {"corpus": {"seed": first.corpus.seed}}), changes)
        own = {key: table.pop(key, getattr(sweep, key)) for key in Seeds.model_fields}
        seeds = validated(Seeds, own, where)
        if isinstance(changes.get("train"), dict) and changes["train"].get("priming_steps"):
            if first.train.prose:
                raise InputError(f"{source}: train.prose would prime every arm. For {arm} alone, set prose.")
            if not table["train"].setdefault("prose", sweep.prose):
                notes.append(f"The arm {arm} is left out: it needs prose. Add --set prose=PATH.")
                continue
        fixed = {"weights": {"order_seed": first.train.order_seed}, "order": {"weights_seed": first.train.weights_seed}}
        for seed in dict.fromkeys(seeds.seeds):
            config = validated(Config, merged(table, {"seed": seed, "train": fixed.get(seeds.vary, {})}), where)
            runs.append(Planned(arm, f"{arm}-seed{seed}", config.seeded()))
        drawn = [(run.config.train.weights_seed, run.config.train.order_seed) for run in runs if run.arm == arm]
        if len(set(drawn)) < len(drawn):
            raise InputError(f"{where}: its seeds would give one run. Remove train.weights_seed and train.order_seed.")
    if not runs:
        raise InputError(notes[0])
    return Sweep(runs, sweep.slurm, notes)
