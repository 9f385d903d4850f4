"""Columns of a log as numbers, however a spreadsheet or a person wrote them."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from folscope.errors import InputError
from folscope.logs.log import OddCurve

_BLANKS = ["", "na", "n/a", "#n/a", "null", "none", "-", "#num!", "#div/0!"]
_THOUSANDS = "-?[1-9][0-9]{0,2}(?:[, '\u00a0\u202f][0-9]{3})+"
_DOTTED_THOUSANDS = r"[1-9][0-9]{0,2}(?:\.[0-9]{3})+"
_NOT_A_NUMBER = ["nan", "-nan"]
_CLOCK = re.compile(
    r"\b(time|times|walltime|runtime|timestamp|date|datetime|elapsed|duration|eta|dt|clock|ms|secs?|seconds?|minutes"
    r"|hours|throughput|speed|tps|wps|mfu|t?flops?|flos|per s)\b"
)
_TALLY = re.compile(r"\b(tokens|samples|examples)\b")
_MEASURE = re.compile(r"\b(loss|acc|accuracy|error|score|reward|ssim|mse|mae)\b")


def _parsed(texts: pd.Series) -> pd.Series:
    try:
        return texts.astype(float)
    except ValueError:
        return pd.to_numeric(texts, errors="coerce").astype(float)


def steps_in(path: Path, cells: pd.Series) -> pd.Series:
    """Of the rows that have one."""
    cells = cells.dropna()
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype(str).str.strip()
        dotted = cells[cells.str.fullmatch(_DOTTED_THOUSANDS)]
        if len(dotted) and not cells.str.endswith(".000").all() and not cells.str.match(r"0[.]").any():
            raise InputError(
                f'{path}:{dotted.index[0]}: is the step "{dotted.iloc[0]}" in thousands? Save steps without separators.'
            )
        plain = cells.mask(cells.str.fullmatch(_THOUSANDS), cells.str.replace("[^0-9-]", "", regex=True))
        steps = _parsed(plain.str.replace(",", "."))
    else:
        steps = cells.astype(float)
    if len(wrong := cells[~((steps >= 0) & np.isfinite(steps))]):
        raise InputError(f'{path}:{wrong.index[0]}: "{wrong.iloc[0]}" is not a step.')
    return steps


def numbers_in(path: Path, name: str, cells: pd.Series) -> pd.Series | None:
    """Of the rows that have one, or say NaN. None for text. A comma is a decimal mark, unless it may mark thousands."""
    cells = cells.dropna()
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float) if len(cells) else None
    cells = cells.astype(str).str.strip()
    with suppress(ValueError):  # most columns hold plain numbers only
        if len(cells) and np.isfinite(values := cells.astype(float)).all():
            return values
    cells = cells[~cells.str.lower().isin(_BLANKS)]
    values = _parsed(cells.str.replace(",", ".").str.replace("−", "-").str.removesuffix("%"))
    with_commas = cells[cells.str.contains(",", regex=False)]
    if len(with_commas) and with_commas.str.fullmatch(_THOUSANDS).all():
        where = f"{path}:{with_commas.index[0]}"
        raise OddCurve(
            f'{where}: is the comma in "{with_commas.iloc[0]}" a decimal mark? Save "{name}" with points only.'
        )
    if not np.isfinite(values).any():
        return None
    if len(wrong := cells[values.isna() & ~cells.str.lower().isin(_NOT_A_NUMBER)]):
        raise OddCurve(f'{path}:{wrong.index[0]}: "{wrong.iloc[0]}" in the column "{name}" is not a number.')
    return values


def is_clock(name: str, values: pd.Series | None = None) -> bool:
    """Times, speeds and running totals of data. They describe the machine, so their changes are no transitions."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    words = re.sub(r"[\W_]+", " ", re.sub(r"/s\b", " per s", spaced))
    if _MEASURE.search(words):
        return False
    if _TALLY.search(words) and values is not None and values.is_monotonic_increasing and values.nunique() > 2:
        return True
    return bool(_CLOCK.search(words))
