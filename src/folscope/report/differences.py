"""What sets the arms of a sweep apart, in a line for each."""

import json
from collections.abc import Iterator, Sequence

from folscope.analysis.arms import Arm
from folscope.store.run_info import Trained
from folscope.training.hyperparameters import Curriculum
from folscope.training.plan import stretch_of

_MOST_ARMS, _MOST_PHRASES = 8, 3


def differences(arms: Sequence[Arm]) -> dict[str, str]:
    """Give each arm's stages, if they differ, and the settings in which it differs from the first."""
    if not 1 < len(arms) <= _MOST_ARMS or not all(arm.first.is_trained and not arm.first.lineage for arm in arms):
        return {}
    have_own_courses = len(set(map(_course, arms))) > 1
    lines = {}
    for arm in arms:
        others = arms[1:] if arm is arms[0] else arms[:1]
        settings = dict.fromkeys(setting for other in others for setting in _settings(arm, other))
        phrases = [_course(arm), *settings] if have_own_courses else list(settings)
        lines[arm.name] = "; ".join(phrases[:_MOST_PHRASES]) + ("; and more" if phrases[_MOST_PHRASES:] else "")
    return lines


def objectives_of(arm: Arm) -> dict[str, str]:
    """Return the objective of each source of its own attempts that an arm has trained on so far."""
    if not arm.first.is_trained:
        return {}
    sources = arm.first.config.model_dump().get("sources", {})
    return {name: sources[name]["objective"] for name in _sources(arm) if "objective" in sources.get(name, ())}


def _stages(arm: Arm) -> Curriculum:
    assert isinstance(arm.first.info, Trained)
    curriculum = arm.first.info.curriculum
    return curriculum and stretch_of(curriculum, 0, arm.first.last_step)


def _sources(arm: Arm) -> set[str]:
    return {name for _, mix in _stages(arm) for name in mix}


def _course(arm: Arm) -> str:
    words = {
        name: f"{objective.replace('-', ' ')} on its own attempts" for name, objective in objectives_of(arm).items()
    }
    stages = (
        f"{steps:,} steps of {' and '.join(words.get(name, name) for name in mix)}" for steps, mix in _stages(arm)
    )
    return ", then ".join(stages)


def _settings(arm: Arm, other: Arm) -> Iterator[str]:
    """Yield an arm's values of the settings that differ, except those that its course has told already."""
    told = tuple(f"sources.{name}." for name in _sources(arm) ^ _sources(other))
    if _course(arm) != _course(other):
        told += ("train.steps", "train.stages")
    for key, value in arm.changes(other).items():
        if not key.startswith(told):
            yield f"no {key}" if value is None else f"{key} = {json.dumps(value, ensure_ascii=False)}"
