"""Colours and line styles, shared by the page and its PDFs.

Each colour has a contrast of at least 3 to 1 against its theme's background (WCAG 2.1, criterion 1.4.11).
"""

from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex

# After Okabe and Ito's colour-blind-safe palette.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#B87F00", "#6F4C9B", "#3D95C7"]
_ON_DARK = ["#56B4E9", "#F07830", "#00B888", "#CC79A7", "#E8E8E8", "#F0E442", "#A98BDB", "#2A80C0"]
_DASHES = [(6, 4), (8, 3, 2, 3), (14, 3), (3, 3)]  # in line widths
TRANSITION_DASHES = (1, 2)


class Colour(NamedTuple):
    light: str
    dark: str


def palette(count: int, ordered: bool = False) -> list[Colour]:
    """Many lines, or lines in an order, are coloured by a ramp."""
    if count > len(COLOURS) or (ordered and count > 2):
        ramp = mpl.colormaps["plasma"]
        return [Colour(to_hex(ramp(0.62 * at)), to_hex(ramp(0.45 + 0.55 * at))) for at in np.linspace(0, 1, count)]
    return list(map(Colour, COLOURS[:count], _ON_DARK))


def line_widths(count: int) -> list[float]:
    """In points. Later lines are thinner, so that none hides an earlier one."""
    return np.linspace(1.7, 1.0, count).round(2).tolist()


def baseline_dashes(labels: Iterable[str]) -> dict[str, tuple[int, ...]]:
    return dict(zip(dict.fromkeys(labels), cycle(_DASHES)))
