"""A run's whole config, the steps at which it is measured, and the settings that it would ignore."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from folscope.data.building import CorpusRecipe
from folscope.data.corpus_kinds import DataConfig, Needs
from folscope.data.sources import AnySource, Attempts, Source
from folscope.errors import InputError
from folscope.model.architecture import ATTENTION, ModelConfig
from folscope.probes.selection import ProbesConfig
from folscope.store import config_files, extensions
from folscope.store.config_files import Settings
from folscope.store.contents import spaced_over
from folscope.store.extensions import UsersCode
from folscope.store.sections import Count, Range, Section, dotted, listed, suggestion, validated
from folscope.training.hyperparameters import CORPUS, TrainConfig

if TYPE_CHECKING:
    from folscope.experiments.runs.ancestors import Ancestor

FolderName = Annotated[str, Field(pattern=r"^\w[\w.+-]{0,63}$")]
# These change how a run is carried out, and may differ when it is resumed.
FREE_KEYS = {"stop_at", "micro_batch", "checkpoint_every", "device", "backend", "compile", "tensorboard"}
_RESUMABLE = (
    "claims",
    "corpus.workers",
    "window",
    "probes.cheap",
    "probes.expensive",
    "probes.first_step",
    "probes.tries",
)
_MOST_POINTS = 100_000


class Window(Section):
    """A stretch of steps in which the cheap probes run at even spacing, beside their log-spaced steps."""

    steps: Range
    """The first and last step."""
    every: Count = 1
    """Steps between measurements."""
    snapshots: bool = False
    """Save weights there too."""

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if len(self.points) > _MOST_POINTS:
            raise ValueError(f"this makes over {_MOST_POINTS:,} points. Raise window.every.")
        return self

    @property
    def points(self) -> range:
        return range(self.steps[0], self.steps[1] + 1, self.every)


class Config(DataConfig):
    """A whole config."""

    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    probes: ProbesConfig = ProbesConfig()
    window: Window | None = None
    sources: dict[FolderName, AnySource] = Field(default_factory=dict)
    """Named data for `train.stages`."""
    claims: extensions.References = ()
    """Your claims, and `study` for the study's."""

    @model_validator(mode="after")
    def _sources_exist(self) -> Self:
        if CORPUS in self.sources:
            raise ValueError(f'sources: the name "{CORPUS}" is taken.')
        known = [CORPUS, *self.sources]
        for name in (name for _, mix in self.train.curriculum for name in mix):
            if name not in known:
                raise ValueError(f'train.stages: there is no source "{name}". {suggestion(name, known)}')
        if self.attempts and not self.kind.has_prompts:
            raise ValueError("sources: attempts need a task with prompts and a judge, and the study's corpus is none.")
        if any(len(self.attempts.keys() & mix) > 1 for _, mix in self.train.curriculum):
            raise ValueError("train.stages: a stage can have only one source of attempts.")
        return self

    @model_validator(mode="after")
    def _window_is_reached(self) -> Self:
        if self.window and self.window.steps[0] > self.train.steps:
            raise ValueError(f"window.steps: the run ends at step {self.train.steps:,}, before the window.")
        return self

    def recipe(self) -> CorpusRecipe:
        tokens = self.train.steps * self.train.batch * self.model.context
        inheritance = _ancestor(self.train.init).inheritance() if self.train.init and self.kind.has_prompts else None
        return self.kind.recipe(self, Needs(tokens, self.model.context, self.model.test_context, inheritance))

    @property
    def used_sources(self) -> dict[str, Source]:
        """The sources that the curriculum names, the corpus aside."""
        return {name: self.sources[name] for _, mix in self.train.curriculum for name in mix if name != CORPUS}

    @property
    def attempts(self) -> dict[str, Attempts]:
        """Those of them that training samples from the model."""
        return {name: source for name, source in self.used_sources.items() if isinstance(source, Attempts)}

    @property
    def stored_sources(self) -> dict[str, Source]:
        """The others, which are stored before training begins."""
        return {name: source for name, source in self.used_sources.items() if name not in self.attempts}

    @property
    def origin(self) -> int:
        """The step at which the main stage begins: after a first stage of prose alone, if others follow it."""
        (steps, mix), *later = self.train.curriculum
        return steps if later and self.is_all_prose(mix) else 0

    def is_all_prose(self, sources: Iterable[str]) -> bool:
        return all(name != CORPUS and self.used_sources[name].is_prose for name in sources)

    def completed(self) -> "Config":
        """Fill in `seed` for each seed that is not set, and the architecture of `train.init`."""

        def filled(section: Section, *keys: str) -> Section:
            return section.model_copy(update={key: self.seed for key in keys if getattr(section, key) is None})

        corpus, train = filled(self.corpus, "seed"), filled(self.train, "weights_seed", "order_seed")
        problems = filled(self.problems, "seed") if self.kind.has_prompts else self.problems
        model = self.model
        if self.train.init and not model.inherited:
            ancestor = _ancestor(self.train.init)
            model, train = ancestor.model_config(model), train.model_copy(update={"init": ancestor.name})
            if self.kind.has_prompts:
                problems = problems.model_copy(update={"tokenizer": ancestor.tokenizer_name})
        return self.model_copy(update={"corpus": corpus, "problems": problems, "train": train, "model": model})

    @property
    def code(self) -> UsersCode:
        """What must be given again to work with this run."""
        return UsersCode(task=() if all(map(extensions.is_built_in, self.task)) else self.task, model=self.model.code)

    def model_identity(self) -> dict[str, Any]:
        """Return the model's keys, with a user's functions as their names and one hash of all their code."""
        identity = self.model.loaded().as_stored()
        if self.model.users_code:
            from folscope.model.models import code_hash

            identity["code"] = code_hash(self.model.with_vocabulary(1))
        return identity

    def identity(self, recipe: dict[str, Any]) -> dict[str, Any]:
        """Return what decides a run's numbers, given its corpus's recipe. What is measured, and when, does not."""
        identity: dict[str, Any] = {"seed": self.seed, "model": self.model_identity()} | recipe
        identity["train"] = self.train.model_dump(mode="json", exclude={*FREE_KEYS, "init", "prompt_share"})
        if self.train.prompt_share:
            identity["train"]["prompt_share"] = self.train.prompt_share
        if self.train.init:
            identity["train"]["init"] = _ancestor(self.train.init).checksum
        identity["probes"] = {"precision": self.probes.precision}  # two of them must not meet in one curve
        identity["sources"] = {name: source.identity() for name, source in self.used_sources.items()}
        return identity

    def as_table(self) -> config_files.Table:
        """Return the keys that are set, with absolute paths, so that they can be read from anywhere."""
        return config_files.with_paths(self.model_dump(mode="json", exclude_none=True), Path.cwd())


def _ancestor(init: str) -> "Ancestor":
    from folscope.experiments.runs.ancestors import ancestor_of  # torch is slow to load, and most configs need none

    return ancestor_of(init)


def is_resumable(key: str) -> bool:
    """Say whether a dotted key may change when a run is resumed."""
    return key.startswith(_RESUMABLE) or key in {f"train.{name}" for name in FREE_KEYS}


def is_sweep_table(table: config_files.Table) -> bool:
    return any(key in table for key in ("arms", "seeds", "grid"))


def load(source: str | Path, settings: Settings = ()) -> Config:
    """Read and check one run's config, from a preset or a file with settings on top."""
    table = config_files.read(source, settings)
    if is_sweep_table(table):
        raise InputError(f"{source}: this has arms, seeds or a grid, so it is a sweep. Use `folscope sweep`.")
    return validated(Config, table, str(source)).completed()


def schedule(config: Config, points: int) -> set[int]:
    """Return step 0 and so many log-spaced steps."""
    return spaced_over(config.train.steps, config.origin, points, config.probes.first_step)


def window_steps(config: Config) -> set[int]:
    return set(config.window.points) if config.window else set()


def snapshot_steps(config: Config) -> set[int]:
    """Return the steps at which the weights are saved, beside the last."""
    wanted_in_window = config.window and config.window.snapshots
    return schedule(config, config.train.snapshots) | (window_steps(config) if wanted_in_window else set())


def refuse_idle_settings(configs: Sequence[Config], asked: Mapping[str, Any]) -> None:
    """Refuse a setting that the user spelt out, unless it has its default or takes effect in one of the configs."""
    for key, value in dotted(asked).items():
        if f"{key}_points" in dotted(asked):  # the user has switched those probes off
            continue
        causes = [_why_idle(key, config) for config in configs]
        if causes and all(causes):
            default = dotted(Config().model_dump(mode="json")).get(key)
            if value not in (None, [], (), "", default):
                raise InputError(f"{key} would have no effect, as {causes[0]}. Remove it.")


def refuse_overruled_settings(configs: Sequence[Config], asked: Mapping[str, Any]) -> None:
    """Refuse a setting that the user spelt out, if `train.init` gives it another value in all the configs."""
    for key, value in dotted(asked).items():
        if configs and all(_is_overruled(key, value, config) for config in configs):
            raise InputError(f"{key} would have no effect, as train.init decides it. Remove it.")


def _is_overruled(key: str, value: Any, config: Config) -> bool:
    is_inherited = key == "problems.tokenizer" or (key.startswith("model.") and key not in config.code.as_settings())
    if not (config.train.init and is_inherited) or value is None:
        return False
    actual = dotted(config.model_dump(mode="json")).get(key)
    return bool((list(listed(value)) if isinstance(actual, list) else value) != actual)


def _why_idle(key: str, config: Config) -> str | None:
    train = config.train
    section, _, rest = key.partition(".")
    is_of_study_corpus = (section in ("corpus", "eval") and rest != "seed") or key == "train.rows"
    if is_of_study_corpus and config.kind.has_prompts:
        return "it is for the study's corpus, and this task is a function"
    if key == "train.prompt_share" and train.loss == "all":
        return 'train.loss is "all"'
    if key in ("train.loss", "train.prompt_share") and not config.kind.has_prompts:
        return "the study's corpus has no prompts to leave out"
    has_attention = config.model.factory or ATTENTION in config.model.mixer_of_each_layer
    if key == "model.positions" and config.model.positions != "learned" and not has_attention:
        return "no layer has our attention"
    if key == "model.mixers" and config.model.factory:
        from folscope.model.models import has_our_blocks

        if not has_our_blocks(config.model.with_vocabulary(1)):
            return "the factory's model is not folscope.GPT"
    if key == "model.dropout" and config.model.inherited.get("transformers"):
        return "the model of train.init keeps the dropout of its own config.json"
    lists_probes = key in ("probes.cheap", "probes.expensive")
    if lists_probes and not getattr(config.probes, f"{rest}_points") and not config.window:
        return f"{key}_points is 0"
    if key == "train.muon_rate" and train.optimizer != "muon":
        return "train.optimizer is not muon"
    if key == "train.decay_share" and train.schedule != "constant":
        return "train.schedule is not constant"
    if key == "problems.tokens" and config.problems.count:
        return "problems.count decides how many problems there are"
    if section == "sources" and not any(f"{rest}.".startswith(f"{name}.") for name in config.used_sources):
        return "no stage in train.stages has that source"
    return None
