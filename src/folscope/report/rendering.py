"""A template, filled in and saved as one offline page. The figures that only its earlier version had are removed."""

import base64
import re
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from folscope.report.drawing import save
from folscope.report.figure import Figure, Sketch
from folscope.store.files import write_text

_FIGURE_FILE = re.compile(r'<a href="(figures/[^"/\\]+)">')


class Embedded(NamedTuple):
    figure: Figure | Sketch
    svg: str  # in base 64


def embedded(figure: Figure | Sketch, out: Path) -> Embedded:
    """Its files are saved too."""
    return Embedded(figure, base64.b64encode(save(figure, out / "figures").read_bytes()).decode())


def render(template: str, page: Path, **values: Any) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    templates.filters["number"] = lambda value, form=".2f": format(value, form) if value == value else "–"
    templates.tests["of_a_control"] = lambda reading: reading.startswith("control ")
    text = templates.get_template(template).render(**values)
    earlier = page.read_text("utf-8", "replace") if page.exists() else ""
    write_text(page, text)
    for file in set(_FIGURE_FILE.findall(earlier)) - set(_FIGURE_FILE.findall(text)):
        (page.parent / file).unlink(missing_ok=True)
