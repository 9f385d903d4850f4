"""Curves from anyone's CSV file: TensorBoard's, Weights & Biases', a spreadsheet's or `folscope metrics`'."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from folscope import reading
from folscope.analysis.curves import Curve
from folscope.analysis.history import LABELS, Declare, History
from folscope.errors import InputError
from folscope.progress import say
from folscope.store.run_folder import has_begun_training
from folscope.store.run_info import Scored
from folscope.store.sweep_folder import is_sweep, read_sweep_info

# The first that a file has is used. W&B's _step only counts the calls to its logger.
_STEP_COLUMNS = ("step", "global_step", "trainer/global_step", "train/global_step", "steps", "_step")
_CLOCKS = re.compile(r"wall[ _]?time|_timestamp|_runtime|relative time.*|.*__(min|max)|.* - _step|", re.IGNORECASE)
_BLANKS = ("", "na", "n/a", "#n/a", "null", "none", "-")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([, '\u00a0\u202f]\d{3})+")


def read_curves(path: Path, declare: Declare, step_column: str | None = None) -> list[Curve]:
    wanted = (step_column.lower(),) if step_column else _STEP_COLUMNS
    names, rows = reading.table(path, *wanted)
    lowered = [name.lower() for name in names]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f'{path}: two columns are named "{twice}". Rename one.')
    at = next(lowered.index(name) for name in wanted if name in lowered)
    clocks = [column for column, name in enumerate(lowered) if name in (*wanted, *_STEP_COLUMNS)]
    if len(clocks) > 1 and not step_column:
        say(f'{path}: the steps are taken from "{names[at]}". For another column, use --step-column.')
    rows = [(number, cells) for number, cells in rows if cells != names]
    if not rows:
        raise InputError(f"{path}: there are no rows under the header.")
    steps = _steps(path, [(number, cells[at]) for number, cells in rows])
    if {*LABELS, "value", "layer"} <= set(names):
        frame = pd.DataFrame([cells for _, cells in rows], columns=names).replace("", None)
        numbers = {column: frame[column].astype(float) for column in ("value", "stderr")}
        numbers |= {column: frame[column].astype("Int64") for column in ("layer", "head")}
        return History(
            path.name, Scored(model=path.name, identity={}), frame.assign(step=steps, **numbers), declare
        ).analysed

    curves = {}
    for column, name in enumerate(names):
        if column not in clocks and not _CLOCKS.fullmatch(name):
            values = _numbers(path, name, [(number, cells[column]) for number, cells in rows])
            if values is None:
                say(f'{path}: left out the column "{name}", which holds no numbers.')
            else:
                curves[name] = _one_per_step(path, pd.Series(values, steps), [number for number, _ in rows])
    if not curves:
        raise InputError(f"{path}: there is no column of numbers beside the steps.")
    return [Curve(name, name, values) for name, values in curves.items()]


def _steps(path: Path, cells: list[tuple[int, str]]) -> list[float]:
    dotted = next((cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", cell[1])), None)
    if dotted and not all(cell.endswith(".000") for _, cell in cells):
        raise InputError(f'{path}:{dotted[0]}: is the step "{dotted[1]}" in thousands? Save steps without marks.')
    steps = []
    for number, cell in cells:
        step = _number(re.sub(r"\D", "", cell) if _THOUSANDS.fullmatch(cell) else cell)
        if step is None or not 0 <= step < math.inf:
            raise InputError(f'{path}:{number}: "{cell}" is not a step.')
        steps.append(step)
    return steps


def _number(cell: str) -> float | None:
    try:
        return (
            math.nan if cell.lower() in _BLANKS else float(cell.replace(",", ".").replace("−", "-").removesuffix("%"))
        )
    except ValueError:
        return None


def _numbers(path: Path, name: str, cells: list[tuple[int, str]]) -> list[float] | None:
    """None for a column of text. A comma is a decimal mark, unless it could as well mark thousands."""
    values = [_number(cell) for _, cell in cells]
    if not any(value is not None and math.isfinite(value) for value in values):
        return None
    commas = [(number, cell) for number, cell in cells if "," in cell]
    if commas and all(_THOUSANDS.fullmatch(cell.lstrip("-")) for _, cell in commas):
        number, cell = commas[0]
        raise InputError(f'{path}:{number}: is the comma in "{cell}" a decimal mark? Save "{name}" with points only.')
    for (number, cell), value in zip(cells, values, strict=True):
        if value is None:
            raise InputError(f'{path}:{number}: "{cell}" in the column "{name}" is not a number.')
    return [value for value in values if value is not None]


def _one_per_step(path: Path, curve: pd.Series, lines: list[int]) -> pd.Series:
    """A resumed run logs a few steps twice, and the later value counts. More than that is several runs."""
    lines = [line for line, present in zip(lines, curve.notna(), strict=True) if present]
    curve = curve.dropna()
    again = curve.index.duplicated()
    if again.sum() > len(curve) / 3:
        raise InputError(f"{path}:{lines[again.argmax()]}: steps repeat. Give each run or tag a column of its own.")
    return curve[~curve.index.duplicated(keep="last")].sort_index()


def curves_in(paths: Sequence[Path], declare: Declare, step_column: str | None = None) -> dict[str, Curve]:
    """Of these runs, sweeps and files. With more than one run or file, a curve's name starts with its path."""
    sources: list[Path] = []
    for path in paths:
        if is_sweep(path):
            runs = [path / run for arm in read_sweep_info(path).arms.values() for run in arm]
            sources += filter(has_begun_training, runs)
        else:
            sources.append(path)
    curves = {}
    for path in sources:
        for curve in History.read(path, declare).analysed if path.is_dir() else read_curves(path, declare, step_column):
            curves[f"{path}: {curve.name}" if len(sources) > 1 else curve.name] = curve
    return curves
