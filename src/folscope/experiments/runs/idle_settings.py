"""Settings that would have no effect, given the others. They are refused, so that nobody reports them as used."""

from collections.abc import Mapping, Sequence
from typing import Any

from folscope.errors import InputError
from folscope.experiments.runs.run_config import Config
from folscope.store.sections import dotted


def refuse_idle_settings(configs: Sequence[Config], asked: Mapping[str, Any]) -> None:
    """Refuse a setting that the user spelt out, unless it has its default or takes effect in one of the configs."""
    for key, value in dotted(asked).items():
        causes = [_why_idle(key, config) for config in configs]
        if causes and all(causes) and value not in (None, dotted(Config().model_dump(mode="json")).get(key)):
            raise InputError(f"{key} would have no effect, as {causes[0]}. Remove it.")


def _why_idle(key: str, config: Config) -> str | None:
    train = config.train
    section, _, rest = key.partition(".")
    is_of_study_corpus = (section in ("corpus", "eval") and rest != "seed") or key == "train.rows"
    if is_of_study_corpus and config.kind.has_prompts:
        return "it is for the study's corpus, and this task is a function"
    if key == "train.loss" and not config.kind.has_prompts:
        return "the study's corpus has no prompts to leave out"
    if key == "train.muon_rate" and train.optimizer != "muon":
        return "train.optimizer is not muon"
    if key == "train.decay_share" and train.schedule != "constant":
        return "train.schedule is not constant"
    if key == "problems.tokens" and config.problems.count:
        return "problems.count decides how many problems there are"
    if section == "sources" and not any(f"{rest}.".startswith(f"{name}.") for name in config.used_sources):
        return "no stage in train.stages has that source"
    return None
