"""What run.json holds, for each kind of run folder."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from folscope.errors import InputError
from folscope.store import migrations
from folscope.store.corpus_folder import Corpus
from folscope.store.declarations import Metric
from folscope.store.evalset import SetDescription
from folscope.store.files import read_marker

RUN_FORMAT = 3


class _Open(BaseModel):
    """A part of a stored config. The keys that readers use are typed, and the rest is kept as it is."""

    model_config = ConfigDict(extra="allow")


class StoredModel(_Open):
    layers: int
    heads: int
    context: int
    positions: str


class StoredTraining(_Open):
    steps: int
    stop_at: int | None = None
    warmup: int
    backend: str = "auto"

    @property
    def last_step(self) -> int:
        return self.steps if self.stop_at is None else min(self.steps, self.stop_at)


class StoredConfig(_Open):
    model: StoredModel
    train: StoredTraining


class CorpusLink(BaseModel):
    fingerprint: str
    path: str  # relative to the run's folder

    @classmethod
    def between(cls, run: Path, corpus: Corpus) -> Self:
        return cls(fingerprint=corpus.fingerprint, path=os.path.relpath(corpus.folder.resolve(), run.resolve()))


class UserProbe(BaseModel):
    """A user's probe, by the hash of the definition that made its records."""

    code: str
    metrics: dict[str, Metric] = Field(default_factory=dict)


class Timing(BaseModel):
    """The seconds that some work took. The first time is kept apart, as it includes preparation and baselines."""

    first: float = 0.0
    later: float = 0.0
    count: int = 0


class Fork(BaseModel):
    """Where a branch left its parent, and what it changed in the data, as `training.changes.Change` reads it.

    With `has_ratios`, the n-th fork of a folder's line has them in changes/n.npy.
    """

    step: int
    without: list[str] = Field(default_factory=list)  # as the user named them
    curriculum: list[tuple[int, dict[str, float]]]
    remixes: bool = False
    has_ratios: bool = False
    order_seed: int | None = None


class Lineage(BaseModel):
    """A branch's descent. Its batches follow from this alone, so it outlives its parent."""

    parent: str  # a path, relative to the branch's folder
    parent_identity: dict[str, Any]
    first_training: StoredTraining  # that of the ancestor which is no branch
    forks: list[Fork] = Field(min_length=1)  # the oldest first, and its own last

    @property
    def step(self) -> int:
        return self.forks[-1].step


class Begun(BaseModel):
    """A run whose corpus and sources are still being made."""

    format: int = RUN_FORMAT
    kind: Literal["begun"] = "begun"
    config: dict[str, Any] | None = None  # with absolute paths. A branch and earlier releases store none
    corpus: str | None = None  # the absolute path of one that was given


class _Measured(BaseModel):
    format: int = RUN_FORMAT
    identity: dict[str, Any]  # what decides the numbers. Work goes on in a folder only if this is unchanged
    parameters: int | None = None
    tokens_per_step: int | None = None
    origin: int = 0  # the step at which the main stage of training began. Log axes start again there
    sets: dict[str, SetDescription] = Field(default_factory=dict)
    built_in_probes: list[str] = Field(default_factory=list)  # those that are later than the first release
    probe_versions: dict[str, int] = Field(default_factory=dict)  # of the probes that are past their first
    user_probes: dict[str, UserProbe] = Field(default_factory=dict)
    declarations: dict[str, dict[str, Any]] = Field(default_factory=dict)  # by probe, as `store.declarations` has them
    notes: list[str] = Field(default_factory=list)
    contents: dict[str, list[int]] = Field(default_factory=dict)  # the steps that each subfolder is known to have


class Scored(_Measured):
    """The scores of a model that was trained elsewhere."""

    kind: Literal["scored"] = "scored"
    model: str
    revisions: dict[int, str] = Field(default_factory=dict)  # by step
    weights: dict[int, str] = Field(default_factory=dict)  # the checksum of each revision's


class Trained(_Measured):
    """A run or a branch that has begun to train."""

    kind: Literal["trained", "branched"] = "trained"
    config: StoredConfig
    corpus: CorpusLink
    sources: dict[str, int]  # the stored tokens of each
    curriculum: list[tuple[int, dict[str, float]]]
    claim_sets: list[str] = Field(default_factory=list)  # built-in ones that its page shows
    samples: list[dict[str, str]] = Field(default_factory=list)
    provenance: list[dict[str, Any]] = Field(default_factory=list)
    seconds: dict[str, Timing] = Field(default_factory=dict)
    first_seen: dict[str, int] | None = None  # the step whose batch first holds each rule that its plan ever shows
    step: int | None = None  # the last at which it ended in good order
    lineage: Lineage | None = None  # of a branch

    def has_reached(self, step: int) -> bool:
        """Say whether training has ended in good order at this step, or later."""
        return self.step is not None and self.step >= step


RunInfo = Trained | Scored
_ANY_KIND: TypeAdapter[Begun | RunInfo] = TypeAdapter(Annotated[Begun | RunInfo, Field(discriminator="kind")])


def read_run_info(path: Path) -> Begun | RunInfo:
    """Read a run.json of any format."""
    stored = read_marker(path, "run", RUN_FORMAT, advice="Restore it from a copy, or train again in a new folder.")
    try:
        return _ANY_KIND.validate_python(migrations.run_in_format_3(stored))
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"][1:])) or "kind"
        raise InputError(f"{path}: the file is damaged: {key}: {fault['msg']}. Restore it from a copy.") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: the file is damaged: it lacks {error}. Restore it from a copy.") from None
