"""What the folder of `folscope why` holds: the question, the answers that need no training, and each trial's curve."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from folscope.errors import InputError
from folscope.store import migrations
from folscope.store.files import is_readable_json, read_json, read_marker, write_json

WHY, WHY_FORMAT = "why.json", 2
_NEW_FOLDER = "Ask again, in a new folder."
M = TypeVar("M", bound=BaseModel)


class Question(BaseModel):
    """The transition that a `why` is about, which decides every number in it.

    The curve passes `level` at `step`, and moves by `change` from `before` to `after`.
    Trials branch at step `at`, are measured `every` so many steps, and give up at `until`.
    """

    model_config = ConfigDict(frozen=True)

    run: dict[str, Any]  # its identity
    curve: str
    probe_code: str | None
    detected: bool
    step: float
    level: float
    change: float
    before: int
    after: int
    at: int
    until: int
    every: int

    @property
    def sign(self) -> int:
        return 1 if self.change > 0 else -1


class Share(BaseModel):
    """The mean loss of one kind of symbol, or of one rule's symbols, and its share of the whole change."""

    name: str
    count: int
    before: float
    after: float
    share: float
    counted: bool = True  # by the curve in question


class Statement(BaseModel):
    """An example's text in pieces, each with its loss before and after."""

    rule: str | None
    pieces: list[tuple[str, float, float]]


class What(BaseModel):
    test_set: str
    kinds: list[Share]
    rules: list[Share]
    statements: list[Statement]


class Part(BaseModel):
    """A head, or with no `head` a layer's MLP: how far its weights moved, and the curve's value when it is changed."""

    name: str | None = None  # without one, it is a head or an MLP
    layer: int
    head: int | None
    moved: float
    knocked_out: float
    put_back: float
    lost_when_knocked_out: tuple[float, float] | None = None  # the 95% interval of that share of the gain
    lost_when_put_back: tuple[float, float] | None = None  # likewise
    attention: dict[str, tuple[float, float]] = Field(default_factory=dict)  # measures, before and after
    carries: dict[str, tuple[float, float]] | None = None  # by label, a probe's accuracy and its best control's


class Where(BaseModel):
    before: float
    after: float
    has_errors: bool = False  # whether those two were measured with standard errors
    parts: list[Part]


class Group(BaseModel):
    """Data to leave out, and its share of the tokens. The rest is as in a branch's `Fork`."""

    name: str
    share: float
    curriculum: list[tuple[int, dict[str, float]]]
    has_ratios: bool

    @property
    def key(self) -> str:
        return hashlib.sha256(self.name.encode()).hexdigest()[:12]


class Trial(NamedTuple):
    group: Group
    order: int
    placebo: bool

    @property
    def name(self) -> str:
        return f"{self.group.key}-{self.order}{'-placebo' if self.placebo else ''}"


class Trace(BaseModel):
    """A trial's curve, by step."""

    values: dict[int, float | None]
    diverged: bool = False


class WhyInfo(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: int = WHY_FORMAT
    question: Question
    run: str | None = None  # its path, relative to this folder. Earlier releases did not store it
    groups: list[Group] = Field(default_factory=list)
    orders: int = 0
    what: What | None = None
    where: Where | None = None
    notes: list[str] = Field(default_factory=list)

    @property
    def trials(self) -> list[Trial]:
        orders = range(1, self.orders + 1)
        return [Trial(group, order, placebo) for order in orders for group in self.groups for placebo in (False, True)]


class WhyFolder:
    """The files of one `why`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.start = path / "start"  # the checkpoint that the trials go on from

    def info(self) -> WhyInfo:
        stored = read_marker(self.path / WHY, "folder of `folscope why`", WHY_FORMAT, _NEW_FOLDER)
        info = _parsed(WhyInfo, stored, self.path / WHY)
        if info.format == 1:
            info.question = info.question.model_copy(update={"run": migrations.identity_in_format_3(info.question.run)})
            info.format = WHY_FORMAT
        return info

    def save(self, info: WhyInfo) -> None:
        write_json(self.path / WHY, info.model_dump(mode="json"))

    def ratios_file(self, group: Group) -> Path:
        return self.path / "groups" / f"{group.key}.npy"

    def trace_file(self, trial: Trial) -> Path:
        return self.path / "trials" / f"{trial.name}.json"

    def trace(self, trial: Trial) -> Trace:
        return _parsed(Trace, read_json(self.trace_file(trial)), self.trace_file(trial))

    def waiting(self, info: WhyInfo) -> list[Trial]:
        """Return the trials that have no trace yet."""
        return [trial for trial in info.trials if not is_readable_json(self.trace_file(trial))]


def _parsed(model: type[M], stored: Any, path: Path) -> M:
    try:
        return model.model_validate(stored)
    except ValidationError:
        raise InputError(f"{path}: the file is damaged. {_NEW_FOLDER}") from None
