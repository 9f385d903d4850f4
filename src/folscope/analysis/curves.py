"""A run's records as named curves."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from folscope.analysis.phases import TooFewPoints, Transition, transitions
from folscope.store.run import RunFolder

LABELS = ["probe", "set", "rule", "metric", "symbol"]
LOSSES = ("loss", "normalised_loss")
HEAD_METRICS = (
    "ov_positivity",
    "ov_positivity_trained",
    "qk_positivity",
    "qk_trace",
    "prefix_matching",
    "previous_token",
    "copying",
)
GROUPS = {"brackets": ["(", ")"], "connectives": ["∧", "∨"]}
SYMBOLS = ["(", ")", "∧", "∨", "¬", "→", "↔", "first_mention", "later_mention"]
_NO_CURVES = ("train", "dyck", "dyck-controls", "circuits", "knockout")


def dyck_family(name: str) -> str | None:
    """dyck-1 is the mean over m with round brackets only, and dyck-2+ the mean over the other sets."""
    found = re.fullmatch(r"dyck-(\d+)-\d+(-merged)?", name)
    return found and f"dyck-{'1' if found[1] == '1' else '2+'}{found[2] or ''}"


class Run:
    def __init__(self, name: str, info: dict[str, Any], frame: pd.DataFrame, folder: RunFolder | None = None) -> None:
        self.name, self.info, self.folder = name, info, folder
        self.frame = frame.astype(dict.fromkeys(LABELS, "category"))
        self._transitions: dict[str, list[Transition] | None] = {}

    @classmethod
    def read(cls, path: Path) -> "Run":
        folder = RunFolder(path)
        return cls(folder.name, folder.info, folder.metrics(), folder)

    def setting(self, section: str, key: str) -> Any:
        return self.info.get("config", {}).get(section, {}).get(key)

    @cached_property
    def last_step(self) -> int:
        """A step's training record is written after its probes', so that step is whole."""
        steps = self.frame.step[self.frame.probe == "train"] if "config" in self.info else self.frame.step
        return int(steps.max()) if len(steps) else 0

    @property
    def finished(self) -> bool:
        return self.last_step == self.setting("train", "steps")

    @property
    def priming(self) -> int:
        return self.info.get("priming_steps", 0)

    def rows(self, **wanted: Any) -> pd.DataFrame:
        """A value may be a list, None for an empty cell, or ... for any other. `rule` and `symbol` default to None."""
        kept = np.full(len(self.frame), True)
        for column, value in ({"rule": None, "symbol": None} | wanted).items():
            cells = self.frame[column]
            if value is None or value is ...:
                kept &= cells.isna().to_numpy() == (value is None)
            else:
                kept &= cells.isin([value] if isinstance(value, str | int) else value).to_numpy()
        return self.frame[kept]

    def series(self, **wanted: Any) -> pd.Series:
        """The mean of the matching records at each step."""
        return self.rows(**wanted).groupby("step").value.mean()

    def dyck_sets(self, family: str) -> list[str]:
        return [name for name in self.frame["set"].cat.categories if dyck_family(name) == family]

    @cached_property
    def symbol_set(self) -> str:
        return "validation" if "validation" in self.frame["set"].cat.categories else "statements"

    @cached_property
    def curves(self) -> dict[str, pd.Series]:
        """Named SET/METRIC or SET/METRIC/SYMBOL. A circuit's curve is that of the highest head at each step."""
        found = {"train/loss": self.series(probe="train", metric="loss")}
        whole = self.rows(layer=None)
        whole = whole[~whole.probe.isin(_NO_CURVES) & ~whole.probe.astype(str).str.endswith("-baseline")]
        for (probe, name, metric), own in whole.groupby(["probe", "set", "metric"], observed=True, dropna=False):
            if not str(metric).startswith("loss_per"):
                found[f"{probe if pd.isna(name) else name}/{metric}"] = own.groupby("step").value.mean()
        for family in ("dyck-1", "dyck-2+", "dyck-1-merged", "dyck-2+-merged"):
            for metric in LOSSES:
                found[f"{family}/{metric}"] = self.series(probe="dyck", set=self.dyck_sets(family), metric=metric)
        for name, symbols in ({symbol: [symbol] for symbol in SYMBOLS} | GROUPS).items():
            own = self.series(probe="loss", set=self.symbol_set, metric="normalised_loss", symbol=symbols)
            found[f"{self.symbol_set}/normalised_loss/{name}"] = own
        for metric in HEAD_METRICS:
            found[f"circuits/{metric}"] = self.rows(probe="circuits", metric=metric).groupby("step").value.max()
        return {name: curve for name, curve in found.items() if len(curve)}

    def transitions(self, name: str) -> list[Transition] | None:
        """None if the curve is missing or too short. After priming, the log axis starts again at its end."""
        if name not in self._transitions:
            self._transitions[name] = transitions_if_enough(self.curves.get(name, pd.Series()), self.priming)
        return self._transitions[name]


def transitions_if_enough(curve: pd.Series, origin: int = 0) -> list[Transition] | None:
    try:
        found = transitions(curve.index.to_numpy(float) - origin, curve.to_numpy(float))
    except TooFewPoints:
        return None
    return [
        t._replace(**{key: getattr(t, key) + origin for key in ("step", "low", "high", "start", "end")}) for t in found
    ]


def as_json(found: dict[str, list[Transition] | None]) -> dict[str, list[dict[str, float]]]:
    return {
        name: [{key: float(f"{value:.6g}") for key, value in t._asdict().items()} for t in own or []]
        for name, own in found.items()
    }
