"""A sweep's `[grid]`: a list of values for each of some keys, and an arm for each combination."""

import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Any

from folscope.errors import InputError
from folscope.store.config_files import Table, parse_setting
from folscope.store.sections import dotted, listed

_MOST_ARMS = 1000
_LONGEST_NAME = 64
_SEEDS = ("seed", "seeds", "train.weights_seed", "train.order_seed")


def cells_of(grid: Mapping[str, Any], where: str) -> dict[str, Table]:
    """Each arm's settings, by a name such as width48-batch8."""
    axes = {key: _values(key, given, where) for key, given in dotted(grid).items()}
    if math.prod(map(len, axes.values())) > _MOST_ARMS:
        raise InputError(f"{where}: the grid has over {_MOST_ARMS:,} combinations.")
    cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())] if axes else []
    named = {_name(cell): cell for cell in cells}
    if len(named) < len(cells) or any(len(name) > _LONGEST_NAME for name in named):
        return {f"cell{number}": cell for number, cell in enumerate(cells, 1)}
    return named


def _values(key: str, given: Any, where: str) -> list[Any]:
    if key in _SEEDS:
        raise InputError(f"{where}: grid.{key}: seeds repeat each combination. Set seeds = 3 above the grid.")
    if isinstance(given, str):  # as on a command line: 48,96
        given = [parse_setting(f"value={text}")["value"] for text in listed(given)]
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f"{where}: grid.{key} needs a list of values, as in [48, 96].")
    return list({repr(value): value for value in given}.values())


def _name(cell: Table) -> str:
    parts = (key.rpartition(".")[2] + str(value) for key, value in cell.items())
    return "-".join(re.sub(r"[^\w.+-]+", "_", part, flags=re.ASCII).strip("_.") for part in parts)
