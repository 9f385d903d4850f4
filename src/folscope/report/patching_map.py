"""The heat map of activation patching."""

import pandas as pd
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from folscope.report.plot import NotebookCanvas


def patching_map(table: pd.DataFrame) -> Figure:
    cells = table.pivot_table("effect", "part", "position", sort=False)
    figure = NotebookCanvas((3.6 + 0.3 * cells.shape[1], 1.7 + 0.2 * cells.shape[0]), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(cells, cmap="RdBu_r", norm=CenteredNorm(), aspect="auto")
    axes.set_xticks(range(cells.shape[1]), cells.columns, rotation=90, parse_math=False)
    axes.set_yticks(range(cells.shape[0]), cells.index)
    axes.set_xlabel("positions patched")
    axes.set_title(f"The clean prompt gives {table.gap.iloc[0]:+.2f}", fontsize="medium")
    figure.colorbar(image, label="rise in the logit difference")
    return figure
