"""The plan of a sweep, read back from its folder for `folscope resume`."""

from pathlib import Path

from folscope.errors import InputError
from folscope.experiments.runs.run_config import Config
from folscope.experiments.runs.stored_config import needed_again, past_its_stop, require_given, with_settings
from folscope.experiments.sweeps.sweep_config import PlannedRun, SweepConfig, SweepPlan
from folscope.store.config_files import Table, merged, read_toml
from folscope.store.migrations import upgraded
from folscope.store.run_folder import RunFolder, has_begun_training
from folscope.store.sections import suggestion, validated
from folscope.store.sweep_folder import SweepInfo, config_file, read_sweep_info
from folscope.training.hyperparameters import TrainConfig

_SWEEP_KEYS = ("law", "goal", "out_of", "slurm")  # those that decide no run's numbers


def stored_plan(folder: Path, settings: Table) -> SweepPlan:
    """Plan a sweep's runs from their stored configs. A setting applies to every run, or under `arms` to one arm's.

    The runs pass their `train.stop_at` only once all have reached it, so that they stay comparable.
    """
    info = read_sweep_info(folder)
    of_sweep = {key: value for key, value in settings.items() if key in (*_SWEEP_KEYS, "arms")}
    sweep = validated(SweepConfig, merged(info.model_dump(include=set(_SWEEP_KEYS)), of_sweep), "--set")
    asked = {key: value for key, value in settings.items() if key not in of_sweep}
    tables = {
        (arm, Path(run).name): _stored_table(folder, info, Path(run).name)
        for arm, runs in info.arms.items()
        for run in runs
    }
    sources = {name for table in tables.values() for name in table.get("sources", {})}
    for arm in sweep.arms.keys() - info.arms.keys():
        raise InputError(f'{folder}: there is no arm "{arm}". {suggestion(arm, info.arms)}')
    trainings = {name: validated(Config, table, f"{folder}, {name}").train for (_, name), table in tables.items()}
    if _has_stopped_early(folder, trainings):
        asked = past_its_stop(asked)

    runs, needed = [], {}
    for (arm, name), table in tables.items():
        own = merged(asked, settings.get("arms", {}).get(arm, {}), keep_none=True)
        if isinstance(own.get("sources"), dict):
            of_other_arms = sources - table.get("sources", {}).keys()
            own["sources"] = {name: source for name, source in own["sources"].items() if name not in of_other_arms}
        config = with_settings(folder / "runs" / name, table, own)
        needed[name] = arm, needed_again(config, own)
        runs.append(PlannedRun(arm, name, config))
    require_given(folder, _as_settings(list(needed.values())))
    return SweepPlan(runs, sweep, info.notes, runs[0].config.claims, info.grid)


def _stored_table(folder: Path, info: SweepInfo, name: str) -> Table:
    path = config_file(folder, name)
    if not path.is_file():
        raise InputError(f"{path}: the sweep has not stored this config. Run its own command again.")
    try:
        table = upgraded(read_toml(path))
        return table | {"claims": [*table["claims"], *info.claims]}
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{path}: the file is damaged. Run the sweep's own command again.") from None


def _has_stopped_early(folder: Path, trainings: dict[str, TrainConfig]) -> bool:
    """Say whether every run has reached its last step, and for some that is a `stop_at` before the end."""
    for name, train in trainings.items():
        run = folder / "runs" / name
        if not (has_begun_training(run) and RunFolder(run).trained.has_reached(train.last_step)):
            return False
    return any(train.last_step < train.steps for train in trainings.values())


def _as_settings(needs: list[tuple[str, dict[str, str]]]) -> dict[str, str]:
    """Combine what each run of an arm needs. A setting that suits every run is given once, and others by arm."""
    settings = {}
    for arm, needed in needs:
        for key, value in needed.items():
            elsewhere = value if key.startswith("sources.") else None  # a run ignores a source that it lacks
            is_common = all(other.get(key, elsewhere) == value for _, other in needs)
            settings[key if is_common else f"arms.{arm}.{key}"] = value
    return settings
