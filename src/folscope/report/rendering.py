"""A template, filled in and saved as one page that stands alone: its scripts, figures and downloads are all in it."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from folscope.analysis.shares import percent, percent_interval
from folscope.analysis.verdicts import Judged
from folscope.report import exploring
from folscope.report.drawing import save
from folscope.report.figure import Figure, bounds, number, short, step_text
from folscope.report.templates import environment
from folscope.store.files import write_text
from folscope.store.report_folder import PAGE, ReportFolder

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
    """A figure on the page, with the `panels` that the script draws, and the verdicts that rest on it."""

    figure: Figure
    panels: list[dict[str, Any]]
    claims: Sequence[Judged] = ()

    @property
    def has_bands(self) -> bool:
        return any(line["low"] != line["high"] for panel in self.panels for line in panel.get("series", ()))


def embedded(figure: Figure, out: ReportFolder) -> Embedded:
    """Prepare a figure for the page, and save its files, unless the page is live."""
    if not out.is_live:
        out.reserve(*(f"figures/{figure.name}.{form}" for form in ("svg", "pdf", "csv")))
        save(figure, out.path / "figures")
    return Embedded(figure, exploring.chart(figure))


def render(template: str, out: ReportFolder, terms: Mapping[str, str], **values: Any) -> None:
    """Fill in a template and save it as the page. Remove the files that only the page's earlier version had."""
    templates = environment(out.is_live)
    templates.filters |= {"number": number, "percent": percent, "short": short, "step": step_text}
    templates.filters["packed"] = lambda data: _packed(json.dumps(data, separators=(",", ":")).encode())
    templates.filters["contents"] = lambda file: _packed((out.path / file).read_bytes())
    templates.tests["of_a_control"] = lambda reading: reading.startswith("control ")
    templates.tests["small"] = lambda file: (out.path / file).stat().st_size <= _LARGEST_DOWNLOAD
    templates.globals |= {"bounds": bounds, "percent_interval": percent_interval, "terms": {**TERMS, **terms}}
    write_text(out.file(PAGE), templates.get_template(template).render(**values))
    out.remove_outdated()


def _packed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
