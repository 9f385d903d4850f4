"""What keeps released configs working: short forms that the engine itself does not need.

Priming is only a first stage of prose, and `train.prose` and `train.priming_steps` are short for one.
"""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from folscope.config.sections import Count
from folscope.errors import InputError
from folscope.sources.kinds import Prose, Source
from folscope.training.hyperparameters import CORPUS, Curriculum, Stage, TrainConfig

PROSE = "prose"
_USUAL_PRIMING = 100
_RENAMED = {"probes": {"dear": "expensive", "dear_points": "expensive_points"}}


class TrainSection(TrainConfig):
    prose: Path | None = None
    priming_steps: Count | None = None

    @model_validator(mode="after")
    def _priming_fits(self) -> Self:
        if self.priming_steps and not self.prose:
            raise ValueError("priming needs prose. Set train.prose to a file or a folder of it.")
        if self.prose and self.stages:
            raise ValueError("set prose or stages, not both. In stages, name a source of kind prose.")
        return self

    def stated_stages(self) -> tuple[Stage, ...]:
        if not self.prose:
            return super().stated_stages()
        steps = self.priming_steps or min(_USUAL_PRIMING, max(1, self.steps // 2))
        return Stage(steps=steps, mix={PROSE: 1}), Stage(mix={CORPUS: 1})

    @property
    def implied_sources(self) -> dict[str, Source]:
        return {PROSE: Prose(path=self.prose)} if self.prose else {}


def with_todays_keys(table: dict[str, Any], section: str = "") -> dict[str, Any]:
    """So that a key overrides its other name."""
    names = _RENAMED.get(section, {})
    return {
        names.get(key, key): with_todays_keys(value, key) if isinstance(value, dict) else value
        for key, value in table.items()
    }


def supply_prose(
    arm: str, changes: dict[str, Any], table: dict[str, Any], base: TrainSection, prose: Path | None
) -> str:
    """An arm's prose is the sweep's, unless it names its own. Returns a note if there is none to give."""
    paths = [
        source.setdefault("path", prose)
        for source in table.get("sources", {}).values()
        if isinstance(source, dict) and source.get("kind") == PROSE
    ]
    if isinstance(changes.get("train"), dict) and changes["train"].get("priming_steps"):
        paths.append(table["train"].setdefault("prose", prose))
    if paths and base.prose:
        raise InputError(f"train.prose would prime every arm. For {arm} alone, set prose.")
    return "" if all(paths) else f"The arm {arm} is left out: it needs prose. Add --set prose=PATH."


def with_curriculum(table: dict[str, Any], curriculum: Curriculum) -> dict[str, Any]:
    """Priming's short form is spelt out, as it cannot stand beside stages."""
    sources = dict(table.get("sources", {}))
    if prose := table["train"].get("prose"):
        sources[PROSE] = {"kind": "prose", "path": prose}
    stages = [{"steps": steps, "mix": mix} for steps, mix in curriculum]
    return table | {
        "sources": sources,
        "train": table["train"] | {"stages": stages, "prose": None, "priming_steps": None},
    }
