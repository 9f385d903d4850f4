"""The steps at which things are measured and saved."""

from folscope.experiments.runs.run_config import Config
from folscope.store.spacing import spaced_over


def schedule(config: Config, points: int) -> set[int]:
    return spaced_over(config.train.steps, config.origin, points, config.probes.first_step)


def window_steps(config: Config) -> set[int]:
    return set(config.window.points) if config.window else set()


def snapshot_steps(config: Config) -> set[int]:
    wanted_in_window = config.window and config.window.snapshots
    return schedule(config, config.train.snapshots) | (window_steps(config) if wanted_in_window else set())
