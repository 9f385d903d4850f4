"""A branch's config: its parent's, with the few settings that can change midway."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from folscope.errors import InputError
from folscope.experiments.runs.run_config import FREE_KEYS, Config, refuse_idle_settings
from folscope.model.architecture import ModelConfig
from folscope.store import config_files, extensions
from folscope.store.config_files import Settings, Table, merged
from folscope.store.extensions import UsersCode
from folscope.store.run_folder import RunFolder
from folscope.store.sections import dotted, validated
from folscope.training.hyperparameters import Curriculum, TrainConfig
from folscope.training.plan import stretch_of

_SCHEDULE_KEYS = ("warmup", "decay_share", "final_rate", "schedule")
_OPTIMIZER_KEYS = ("rate", "muon_rate", "weight_decay", "betas", "clip", *_SCHEDULE_KEYS)
_TRAINING_KEYS = {"steps", "stages", "order_seed", "snapshots", "precision", *_OPTIMIZER_KEYS, *FREE_KEYS}
_PROBE_KEYS = {"cheap", "expensive", "cheap_points", "expensive_points", "first_step"}
_CHANGEABLE = {*(f"train.{key}" for key in _TRAINING_KEYS), *(f"probes.{key}" for key in _PROBE_KEYS), "claims", "task"}
_CHANGEABLE |= {"probes.tries", "model.factory", "model.mixers"}  # a user's model is given again, and is checked
_CHANGEABLE_TABLES = ("corpus.mixture.", "sources.", "window.")
_WHERE = "--set"


@dataclass(frozen=True)
class BranchRequest:
    """A checked branch. `config` is its own before any data is left out, and `stated` decides its numbers."""

    at: int
    without: list[str]
    config: Config
    shares: dict[str, float]
    remixes: bool
    stated: dict[str, Any]
    notes: list[str]
    tasks: Sequence[Any]  # given again for their judges

    @property
    def later_curriculum(self) -> Curriculum:
        return stretch_of(self.config.train.curriculum, self.at, self.config.train.steps)


def branch_request(parent: RunFolder, at: int, without: list[str], settings: Settings) -> BranchRequest:
    """Check a branch's settings against its parent, whose own probes and claims are code and so are not inherited.

    `train.stages` is counted from the branching.
    """
    asked = config_files.settings_table(settings)
    _refuse_fixed_keys(asked, parent)
    parent.code = validated(UsersCode, {key: asked[key] for key in UsersCode.model_fields if key in asked}, _WHERE)
    table, notes = _inherited(parent, asked)
    ModelConfig(**table["model"]).with_code(parent.code.model, parent.path)  # so that no stored code is run
    shares = asked.pop("corpus", {}).get("mixture", {})
    stages = asked.get("train", {}).pop("stages", None)
    steps = validated(TrainConfig, {"steps": merged(table, asked)["train"].get("steps", 1000)}, _WHERE).steps
    if steps <= at:
        raise InputError(f"--at {at}: the schedule ends at step {steps:,}. To train longer, add --set train.steps=N.")

    curriculum = stretch_of(parent.trained.curriculum, 0, steps)
    if stages is not None:
        later = validated(TrainConfig, {"steps": steps - at, "stages": stages}, f"{_WHERE}, from step {at:,} on")
        curriculum = stretch_of(curriculum, 0, at) + later.curriculum
    if curriculum != parent.trained.curriculum:
        table = with_curriculum(table, curriculum)
    config = validated(Config, merged(table, asked), _WHERE).completed()
    refuse_idle_settings([config], asked)
    for key in _SCHEDULE_KEYS:
        if _has_same_rates(parent, config, at, key):
            raise InputError(f"train.{key} would have no effect after step {at:,}. Remove it, or branch earlier.")
    if config.train.last_step < at:
        raise InputError(f"train.stop_at is {config.train.stop_at:,}, before the branching at step {at:,}.")
    if asked.get("train", {}).get("stop_at") and (config.train.stop_at or 0) > steps:
        raise InputError(
            f"train.stop_at is beyond the schedule's end at step {steps:,}. To train longer, set train.steps."
        )
    if config.train.last_step < steps and "stop_at" not in asked.get("train", {}):
        notes.append(
            f"The branch stops at step {config.train.last_step:,}, as its parent did. train.stop_at changes that."
        )
    if "window" in asked and config.window and config.window.steps[1] <= at:
        raise InputError(f"window.steps: the window ends by step {at:,}, where the branch begins. Branch earlier.")
    if shares:
        shares = validated(Config, {"corpus": {"mixture": shares}}, _WHERE).corpus.mixture

    stated = _stated(config, dotted(asked), parent) | {f"corpus.mixture.{rule}": shares[rule] for rule in shares}
    if stages is not None:
        stated["train.stages"] = [list(stage) for stage in later.curriculum]
    tasks = config.task if "task" in asked else ()
    return BranchRequest(at, without, config, shares, stages is not None, stated, notes, tasks)


def _has_same_rates(parent: RunFolder, config: Config, at: int, key: str) -> bool:
    """Say whether a changed key leaves every later step's rate as the parent's value would make it."""
    unchanged = config.train.model_copy(update={key: getattr(parent.trained.config.train, key)})
    steps = range(at + 1, config.train.steps + 1)
    return unchanged != config.train and all(unchanged.rate_at(step) == config.train.rate_at(step) for step in steps)


def with_curriculum(table: Table, curriculum: Curriculum) -> Table:
    return merged(table, {"train": {"stages": [{"steps": steps, "mix": mix} for steps, mix in curriculum]}})


def _refuse_fixed_keys(asked: Table, parent: RunFolder) -> None:
    for key in dotted(asked):
        if key not in _CHANGEABLE and not key.startswith(_CHANGEABLE_TABLES):
            validated(Config, config_files.nested(key, dotted(asked)[key]), _WHERE)  # which names a mistyped key
            raise InputError(
                f"--set {key}: a branch cannot change this. It can change the mixture, the learning rate and its "
                "schedule, the end, the order of the data, and what is measured."
            )
    for name in asked.get("sources", {}):
        if name in _used_by(parent):
            raise InputError(f'--set sources.{name}: the parent has trained on "{name}". Give yours another name.')


def _used_by(parent: RunFolder) -> set[str]:
    return {*parent.trained.sources, *(name for _, mix in parent.trained.curriculum for name in mix)}


def _inherited(parent: RunFolder, asked: Table) -> tuple[Table, list[str]]:
    table = parent.trained.config.model_dump(exclude={"problems", "corpus", "eval"})
    of_corpus = parent.info.identity.get("corpus") or parent.info.identity["problems"]
    table["corpus"] = {"seed": of_corpus["seed"]}
    table["claims"] = parent.trained.claim_sets
    notes = []
    for key in ("cheap", "expensive"):
        references = table["probes"][key]
        table["probes"][key] = list(filter(extensions.is_built_in, references))
        if key not in asked.get("probes", {}) and (own := set(references) - set(table["probes"][key])):
            notes.append(f"The branch does not measure {', '.join(sorted(own))}. To do so, set probes.{key} again.")
    if table["train"].get("stop_at") and "steps" in asked.get("train", {}):
        table["train"]["stop_at"] = None
    return table, notes


def _stated(config: Config, asked: Mapping[str, Any], parent: RunFolder) -> dict[str, Any]:
    """Return the settings that decide a branch's numbers, as they were read, so that 1e-3 and 0.001 are one."""
    values = dotted(config.train.model_dump(mode="json", exclude=FREE_KEYS), "train.")
    stated = {key: values[key] for key in asked if key in values}
    for name, source in config.used_sources.items():
        if name not in _used_by(parent):
            stated[f"sources.{name}"] = source.identity()
    return stated
