"""A template, filled in and saved as one page that stands alone: its scripts, figures and downloads are all in it."""

import base64
import gzip
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from folscope.analysis.shares import percent, percent_interval
from folscope.report import exploring
from folscope.report.drawing import save
from folscope.report.figure import Figure, Sketch, short
from folscope.store.files import write_text
from folscope.store.report_folder import PAGE, ReportFolder

WEB = Path(__file__).with_name("web")
_SCRIPTS = ("uplot/uPlot.iife.min.js", "page.js", "charts.js", "details.js", "downloads.js", "explorer.js")
_STYLES = ("uplot/uPlot.min.css", "page.css")
_LARGEST_DOWNLOAD = 4_000_000  # bytes. A larger file is only linked
# The page's script marks the first use of each term, and shows its definition on hover, focus or tap.
TERMS = {
    "transition": "a stretch in which a curve changes significantly faster, against log step, than before and after",
    "nats": "the unit of cross-entropy loss. A loss of n means a probability of exp(−n)",
    "90% CI": "a 90% confidence interval. For an accuracy it is Clopper-Pearson's, widened by any spread over seeds",
    "passes 50%": "the step, interpolated between measurements, from which accuracy stays above this level at "
    "every later measurement",
    "nearest": "a nearest-neighbour baseline, which copies the answer of the most similar training prompt",
    "induction head": "an attention head that attends to the token after an earlier occurrence of the current token",
    "prefix matching": "the share of a head's attention that goes where an induction head's would, on repeated "
    "random tokens",
    "trigram": "a baseline that predicts each token from the two before it",
    "normalised": "loss with the softmax restricted to the tokens that occur in the test set",
    "knock-out": "zero-ablation: running the model with a head's output set to zero",
    "OV positivity": "how far a head's OV circuit raises the logits of the tokens that it attends to, from −1 to 1",
    "QK positivity": "how far a head's QK circuit matches tokens with what an earlier head wrote, from −1 to 1",
    "warm-up": "the first steps, in which the learning rate rises",
    "censored": "known only to be later than the run's last step",
    "placebo": "a control branch, in which as many training tokens are replaced, but chosen at random",
}


class Embedded(NamedTuple):
    """A figure on the page. The script draws one that has `panels`, and any other is shown as its SVG."""

    figure: Figure | Sketch
    panels: list[dict[str, Any]] | None

    @property
    def has_bands(self) -> bool:
        return any(line["low"] != line["high"] for panel in self.panels or () for line in panel.get("series", ()))


def embedded(figure: Figure | Sketch, out: ReportFolder) -> Embedded:
    """Prepare a figure for the page, and save its files, unless the page is live and the script can draw it."""
    if out.is_live and isinstance(figure, Figure):
        return Embedded(figure, exploring.chart(figure))
    out.reserve(*(f"figures/{figure.name}.{form}" for form in ("svg", "pdf", "csv")))
    save(figure, out.path / "figures")
    return Embedded(figure, exploring.chart(figure) if isinstance(figure, Figure) else None)


def render(template: str, out: ReportFolder, terms: Mapping[str, str], **values: Any) -> None:
    """Fill in a template and save it as the page. Remove the files that only the page's earlier version had."""

    def contents(file: str, zipped: bool = False) -> str:
        data = (out.path / file).read_bytes()
        return _packed(data) if zipped else base64.b64encode(data).decode()

    script, style = ("\n".join((WEB / name).read_text("utf-8") for name in names) for names in (_SCRIPTS, _STYLES))
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(WEB), autoescape=True, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.filters["number"] = lambda value, form=".2f": format(value, form) if value == value else "–"
    templates.filters["percent"] = percent
    templates.globals["percent_interval"] = percent_interval
    templates.filters["short"] = short
    templates.filters["packed"] = lambda data: _packed(json.dumps(data, separators=(",", ":")).encode())
    templates.tests["of_a_control"] = lambda reading: reading.startswith("control ")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # no other script may run
    templates.tests["small"] = lambda file: (out.path / file).stat().st_size <= _LARGEST_DOWNLOAD
    templates.globals |= {"contents": contents, "terms": {**TERMS, **terms}, "is_live": out.is_live}
    text = templates.get_template(template).render(script=script, script_hash=script_hash, style=style, **values)
    write_text(out.file(PAGE), text)
    out.remove_outdated()


def _packed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
