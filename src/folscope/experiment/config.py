"""A whole config: a preset or a TOML file, with `--set` on top."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import Field, model_validator

from folscope import reading
from folscope.corpus.config import DOWNLOAD, CorpusConfig, EvalConfig
from folscope.corpus.sources import Source
from folscope.errors import InputError
from folscope.model.config import ModelConfig
from folscope.probes.config import ProbesConfig
from folscope.settings import Natural, Section, suggestion, validated
from folscope.training.config import CORPUS, PROSE, TrainConfig

PRESETS = Path(__file__).with_name("presets")
FolderName = Annotated[str, Field(pattern=r"^\w[\w.+-]{0,63}$")]
_PATH_KEYS = {"tokenizer_file", "lexicon", "rules", "written", "folio", "logicbench", "prose", "path"}


class Config(Section):
    seed: Natural = 0
    corpus: CorpusConfig = CorpusConfig()
    eval: EvalConfig = EvalConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    probes: ProbesConfig = ProbesConfig()
    sources: dict[FolderName, Source] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _sources_exist(self) -> Self:
        if CORPUS in self.sources or (self.train.prose and PROSE in self.sources):
            raise ValueError(f'sources: the name "{CORPUS if CORPUS in self.sources else PROSE}" is taken.')
        known = [CORPUS, *self.sources, *[PROSE] * bool(self.train.prose)]
        for name in (name for _, mix in self.train.curriculum for name in mix):
            if name not in known:
                raise ValueError(f'train.stages: there is no source "{name}". {suggestion(name, known)}')
        return self

    @property
    def used_sources(self) -> dict[str, Source]:
        """Those that the curriculum names, the corpus aside."""
        known = self.sources | ({PROSE: Source(kind="prose", path=self.train.prose)} if self.train.prose else {})
        return {name: known[name] for _, mix in self.train.curriculum for name in mix if name != CORPUS}

    @property
    def priming_steps(self) -> int:
        """The length of a first stage that is all prose, if others follow it."""
        (steps, mix), *later = self.train.curriculum
        return steps if later and all(name != CORPUS and self.used_sources[name].kind == "prose" for name in mix) else 0

    def seeded(self) -> "Config":
        """With `seed` in place of each seed that is not set."""

        def filled(section: Section, *keys: str) -> Section:
            return section.model_copy(update={key: self.seed for key in keys if getattr(section, key) is None})

        return self.model_copy(
            update={"corpus": filled(self.corpus, "seed"), "train": filled(self.train, "weights_seed", "order_seed")}
        )

    def as_toml(self) -> str:
        """With absolute paths, so that it can be read from anywhere."""
        return tomli_w.dumps(_with_paths(self.model_dump(mode="json", exclude_none=True), Path.cwd()))


def load(source: str | Path, settings: Sequence[str] = ()) -> Config:
    table = read(source, settings)
    if "arms" in table or "seeds" in table:
        raise InputError(f"{source}: this has arms or seeds, so it is a sweep. Use `folscope sweep`.")
    return validated(Config, table, str(source)).seeded()


def stated(source: str | Path, settings: Sequence[str] = ()) -> dict[str, Any]:
    """What the user's own files and settings say, without the presets under them."""
    return read(source, settings, presets=False)


def read(source: str | Path, settings: Sequence[str] = (), presets: bool = True) -> dict[str, Any]:
    table = _file(str(source), Path(), (), presets)
    for setting in settings:
        table = merged(table, _with_paths(parse_setting(setting), Path()))
    return table


def _file(name: str, beside: Path, within: tuple[Path, ...], with_presets: bool) -> dict[str, Any]:
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
    if name in presets and not with_presets:
        return {}
    path = presets.get(name, beside / name)
    if not path.is_file():
        raise InputError(f"{path}: neither a file nor a preset. {suggestion(name, presets)}")
    if path.resolve() in within:
        raise InputError(f"{path}: the file extends itself.")
    try:
        table = _with_paths(tomllib.loads(reading.text(path)), path.parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not TOML: {error}.") from None
    if not table:
        raise InputError(f"{path}: the file sets nothing.")
    if "extends" in table:
        return merged(_file(str(table.pop("extends")), path.parent, (*within, path.resolve()), with_presets), table)
    return table


def parse_setting(setting: str) -> dict[str, Any]:
    """`key=value`, where the value is TOML, or `none` for the default, or else text."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not key:
        raise InputError(f'--set {setting}: write key=value, as in "train.steps=100".')
    value: Any
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = None if text.lower() == "none" else text
    *sections, last = key.split(".")
    table = {last: text if last in _PATH_KEYS and isinstance(value, int | float) else value}
    for section in reversed(sections):
        table = {section: table}
    return table


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = dict(under)
    for key, value in over.items():
        below = both.get(key)
        both[key] = merged(below if isinstance(below, dict) else {}, value) if isinstance(value, dict) else value
    return {key: value for key, value in both.items() if value is not None}


def _with_paths(table: Mapping[str, Any], folder: Path, of_source: bool = False) -> dict[str, Any]:
    """A path in a file is relative to that file. A source's `rules` are names, not a path."""
    found = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            found[key] = _with_paths(value, folder, of_source or key == "sources")
        elif key in _PATH_KEYS and isinstance(value, str) and not (of_source and key == "rules"):
            fetched = key in ("folio", "logicbench") and value == str(DOWNLOAD)
            found[key] = value if fetched else str(folder / Path(value).expanduser()) if value else None
    return found
