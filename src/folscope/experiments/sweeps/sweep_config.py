"""A sweep's config, and the runs that it stands for."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from folscope.errors import InputError
from folscope.experiments.runs.run_config import Config, FolderName, refuse_idle_settings, refuse_overruled_settings
from folscope.store.config_files import Settings, Table, merged, parse_setting, read, settings_table
from folscope.store.sections import Count, Natural, Section, dotted, listed, suggestion, validated
from folscope.store.sweep_folder import Goal, LawChoice

MAIN = "main"
_MOST_SEEDS = 1000
_MOST_RUNS = 5000
_MOST_ARMS = 1000
_LONGEST_NAME = 64
_SEEDS = ("seed", "seeds", "train.weights_seed", "train.order_seed")


def _counted(given: Any) -> Any:
    """Read a count of seeds, such as 3, as the seeds 0, 1 and 2."""
    if isinstance(given, str):
        return given.strip("[]").split(",")
    return list(range(min(given, _MOST_SEEDS + 1))) if isinstance(given, int) else given


SeedList = Annotated[tuple[Natural, ...], BeforeValidator(_counted), Field(min_length=1, max_length=_MOST_SEEDS)]
SlurmName = Annotated[str, Field(pattern=r"^[\w.,+@:/-]+$")]


class Repeats(Section):
    """The seeds of an arm. Those that do not `vary` stay the base config's."""

    seeds: SeedList = (0, 1, 2)
    """A count or a list."""
    vary: Literal["both", "weights", "order", "all"] = "both"
    """Which seeds differ between runs: of the weights, the data order, or both. `all` also draws the data anew,
    and is the default for a grid over `problems.count`."""


class ArmOptions(Repeats):
    on_request: bool = False


class Slurm(Section):
    """What each run asks the cluster for."""

    partition: SlurmName | None = None
    """As in `sbatch`."""
    account: SlurmName | None = None
    """Likewise."""
    minutes: Count = 1440
    """Per job. A run saves and exits before then."""
    gpus: Natural | None = None
    """By default one, if the partition has any and `train.device` is not `cpu`."""
    cpus: Count = 1
    """Per job."""
    memory_gb: Count | None = None
    """Per job."""


class SweepConfig(Repeats):
    arms: dict[FolderName, dict[str, Any]] = Field(default_factory=dict)
    """Each arm's settings."""
    grid: dict[str, Any] = Field(default_factory=dict)
    """Lists of values to combine."""
    law: LawChoice | None = None
    goal: Goal | None = None
    out_of: Count | None = None
    """All the problems that exist. A grid over `problems.count` is then mapped by their share."""
    prose: Path | None = None
    """The path for `prose` sources that have none."""
    slurm: Slurm = Slurm()


class PlannedRun(NamedTuple):
    arm: str
    name: str
    config: Config
    wanted: bool = True  # by this command. A run that is not is still reported, if it is there


class SweepPlan(NamedTuple):
    runs: list[PlannedRun]
    config: SweepConfig
    notes: list[str]
    claims: Sequence[Any]
    grid: dict[str, Table]  # each arm's settings, by their dotted keys


def load_sweep(source: str | Path, settings: Settings = (), only_arms: Sequence[str] = ()) -> SweepPlan:
    """Read a sweep's config, and plan its runs. Unless `vary` is "all", runs with the same settings share a corpus."""
    table = read(source, settings)
    of_sweep = {key: table.pop(key) for key in SweepConfig.model_fields if key in table}
    sweep = validated(SweepConfig, of_sweep, str(source))
    base = validated(Config, _with_prose(table, sweep.prose), str(source)).completed()
    grid = cells_of(sweep.grid, str(source))
    if _should_draw_problems(sweep, table):
        sweep = sweep.model_copy(update={"vary": "all"})
    table = merged(table, {"corpus": {"seed": base.corpus.seed}, "problems": {"seed": base.problems.seed}})
    if grid and sweep.arms:
        raise InputError(f"{source}: a grid makes its own arms. Remove [arms] or [grid].")
    if sweep.law and not grid:
        raise InputError(f"{source}: a law needs a [grid].")
    arms = {name: settings_table(cell) for name, cell in grid.items()} or sweep.arms or {MAIN: {}}
    for arm in [*only_arms, *(sweep.goal.against if sweep.goal else ())]:
        if arm not in arms:
            raise InputError(f'{source}: there is no arm "{arm}". {suggestion(arm, arms)}')

    options_of = {arm: _options(sweep, changes, f"{source}, arm {arm}") for arm, changes in arms.items()}
    if (count := sum(len(set(options.seeds)) for options in options_of.values())) > _MOST_RUNS:
        raise InputError(f"{source}: this makes {count:,} runs, and a sweep has {_MOST_RUNS:,} at most. Split it.")

    runs, notes = [], []
    for arm in sorted(arms, key=lambda name: name != MAIN):
        where = f"{source}, arm {arm}"
        options = options_of[arm]
        arm_table = merged(merged(table, arms[arm]), dict.fromkeys(ArmOptions.model_fields))
        arm_table = _with_prose(arm_table, sweep.prose)
        if _lacking_prose(arm_table):
            notes.append(f"The arm {arm} is left out: it needs prose. Add --set prose=PATH.")
            continue
        wanted = arm in only_arms if only_arms else not options.on_request
        for config in _repeated(arm_table, options, base, where):
            runs.append(PlannedRun(arm, f"{arm}-seed{config.seed}", config, wanted))
    if not any(run.wanted for run in runs):
        raise InputError(notes[0] if notes else f"{source}: every arm runs on request. Name one with --arm.")
    grid = {name: {key: _named(value) for key, value in cell.items()} for name, cell in grid.items()}
    return SweepPlan(runs, sweep, notes, base.claims, grid)


def refuse_idle_sweep_settings(plan: SweepPlan, asked: Table) -> None:
    """Refuse a setting that the user spelt out, if it takes effect in no run, or in no run of its arm."""
    configs = [run.config for run in plan.runs]
    refuse_overruled_settings(configs, asked)
    refuse_idle_settings(configs, merged(asked, asked.get("grid", {})))
    for arm, own in (plan.grid or asked.get("arms", {})).items():
        of_arm = [run.config for run in plan.runs if run.arm == arm]
        refuse_overruled_settings(of_arm, own)
        if not plan.grid:
            refuse_idle_settings(of_arm, own)


def _should_draw_problems(sweep: SweepConfig, table: Table) -> bool:
    """Say whether each seed draws its own problems, as in a map, where they are few and it matters which."""
    varied = dotted(sweep.grid)
    fixes_data = not {"problems.seed", "corpus.seed"}.isdisjoint(dotted(table) | varied)
    return "problems.count" in varied and "vary" not in sweep.model_fields_set and not fixes_data


def _lacking_prose(table: Table) -> list[str]:
    """Return the sources of prose that have no path."""
    sources = table["sources"].items() if isinstance(table.get("sources"), dict) else ()
    return [name for name, own in sources if isinstance(own, dict) and own.get("kind") == "prose" and "path" not in own]


def _with_prose(table: Table, path: Path | None) -> Table:
    for name in _lacking_prose(table):
        table = merged(table, {"sources": {name: {"path": path}}})
    return table


def _options(sweep: SweepConfig, changes: Table, where: str) -> ArmOptions:
    stated = {key: value for key, value in changes.items() if key in ArmOptions.model_fields and value is not None}
    return validated(ArmOptions, {"seeds": sweep.seeds, "vary": sweep.vary} | stated, where)


def _repeated(table: Table, options: Repeats, base: Config, where: str) -> list[Config]:
    held_fixed = {
        "all": {},
        "both": {},
        "weights": {"order_seed": base.train.order_seed},
        "order": {"weights_seed": base.train.weights_seed},
    }[options.vary]
    if options.vary == "all":
        table = merged(table, {"corpus": {"seed": None}, "problems": {"seed": None}})
    configs = [
        validated(Config, merged(table, {"seed": seed, "train": held_fixed}), where).completed()
        for seed in dict.fromkeys(options.seeds)
    ]
    if len({(config.train.weights_seed, config.train.order_seed) for config in configs}) < len(configs):
        raise InputError(f"{where}: its seeds would give one run. Remove train.weights_seed and train.order_seed.")
    if options.vary == "weights" and configs[0].train.init:
        raise InputError(f'{where}: every seed takes its weights from train.init. Set vary = "both".')
    return configs


def cells_of(grid: Mapping[str, Any], where: str) -> dict[str, Table]:
    """Return the settings of each combination in a grid, by a name such as width48-batch8."""
    axes = {key: _values(key, given, where) for key, given in dotted(grid).items()}
    if math.prod(map(len, axes.values())) > _MOST_ARMS:
        raise InputError(f"{where}: the grid has over {_MOST_ARMS:,} combinations.")
    cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())] if axes else []
    named = {_name(cell): cell for cell in cells}
    if len(named) < len(cells) or any(len(name) > _LONGEST_NAME for name in named):
        return {f"cell{number}": cell for number, cell in enumerate(cells, 1)}
    return named


def _values(key: str, given: Any, where: str) -> list[Any]:
    if key in _SEEDS:
        raise InputError(f"{where}: grid.{key}: seeds repeat each combination. Set seeds = 3 above the grid.")
    if isinstance(given, str):  # as on a command line: 48,96
        given = [parse_setting(f"value={text}")["value"] for text in listed(given)]
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f"{where}: grid.{key} needs a list of values, as in [48, 96].")
    return list({repr(value): value for value in given}.values())


def _named(value: Any) -> Any:
    """Put its name in the place of each function."""
    if isinstance(value, list | tuple):
        return list(map(_named, value))
    return getattr(value, "__name__", "function") if callable(value) else value


def _name(cell: Table) -> str:
    parts = (key.rpartition(".")[2] + str(_named(value)) for key, value in cell.items())
    return "-".join(re.sub(r"[^\w.+-]+", "_", part, flags=re.ASCII).strip("_.") for part in parts)
