"""What to run for a claim that has no verdict."""

from folscope.analysis.evidence import Evidence

_FOR_REASON = {
    "shuffled": "The sweep replicate has such an arm.",
    "primed": "Run the sweep replicate with --set prose=PATH.",
    "folio": "Add --set eval.folio=download, with corpus.tokenizer=gpt2 or a small corpus.vocabulary.",
    "not measured": "Run the sweep replicate, which has the probes that the claims need.",
    "too few points": "Raise probes.cheap_points or probes.expensive_points, and lower probes.first_step.",
    "too noisy": "Raise probes.cheap_points, eval.dyck_strings or train.batch.",
    "too small": "Raise eval.dyck_strings.",
    "needs step": "Train that far, at a batch above the gradient's noise scale.",
    "under way": "Train further, at a batch above the gradient's noise scale.",
    "finished": "Train to the end. If a run diverged, lower train.rate.",
}
_AT_SCALE = "It needs a model that shows this: the sweep replicate-paper is the study at full size."


def advice(evidence: Evidence) -> str:
    if evidence.verdict == "inconclusive":
        return f"Run folscope sweep with --set seeds={max(5, 2 * (evidence.seeds + evidence.silent))}."
    if evidence.verdict == "untestable":
        return next((advice for words, advice in _FOR_REASON.items() if words in evidence.reason.lower()), _AT_SCALE)
    return ""
