"""The section of a page that has the verdicts on the study's claims."""

from collections.abc import Sequence

from folscope.analysis.arms import Arm
from folscope.analysis.evidence import Evidence
from folscope.analysis.verdicts import judge
from folscope.report.chapters import ClaimSection
from folscope.store.run_info import Trained
from folscope.study.claims.standing import limit_of_trust, trusted_step
from folscope.study.claims.thirteen import CLAIMS

STUDY = '"(Pre-)training Dynamics: Scaling Generalization with First-Order Logic"'
_SCALE = "The study had 124M parameters, 4.9B tokens, GPT-2's tokenizer and one seed."
_CAVEAT = "A verdict at one scale is not a verdict at another."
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
    "diverged:": "Lower train.rate.",
    "finished": "Train to the end. If a run diverged, lower train.rate.",
}
_EFFECTS = {
    "follows": "The weaker agreement with training loss",
    "dyck": "The margin by which normalised Dyck loss beats a uniform guess, in nats,",
    "inversion": "The excess cost of shallow Dyck, less that after shuffled tokens, in nats,",
    "priming": "Dyck loss with priming less that without, in nats,",
}
_FIGURES = {
    "losses": ["follows"],
    "dyck-normalised": ["dyck", "late-drop"],
    "symbols": ["brackets-first", "brackets-dyck"],
    "held-out-symbols": ["overfit", "overfit-inversion"],
    "circuits": ["copying", "prefix"],
    "priming": ["priming"],
    "dyck": ["staircase", "early", "inversion", "late-drop", "brackets-dyck", "overfit-inversion"],
}
_AT_SCALE = "It needs a model that shows this: the sweep replicate-paper is the study at full size."


def section(arms: Sequence[Arm], is_shown: bool, notes: list[str]) -> ClaimSection:
    """Judge every claim, and add to `notes` where judging had to end early."""
    if limit := limit_of_trust(arms[0].runs):
        notes.append(limit)
    judged = [judge(claim, arms) for claim in CLAIMS]
    figures = {claim.name: [name for name, claims in _FIGURES.items() if claim.name in claims] for claim in judged}
    preface = f"{_what_is_judged(arms[0])} {_SCALE}"
    info = arms[0].first.info
    size = f"{info.parameters:,} parameters" if isinstance(info, Trained) else "this model"
    scope = f"{STUDY} made them at 124M parameters, and they are tested here with {size}. {_CAVEAT}"
    return ClaimSection("The study's claims", judged, preface, is_shown, _advice, _EFFECTS, figures, scope)


def _what_is_judged(arm: Arm) -> str:
    steps = [trusted_step(run) for run in arm.runs]
    last = f"{min(steps):,}" if min(steps) == max(steps) else f"{min(steps):,} to {max(steps):,}, by seed,"
    return f"These verdicts are on {arm.name}, up to step {last} of {arm.first.config.train.steps:,}."


def _advice(evidence: Evidence) -> str:
    """Say what to run for a claim that has no verdict."""
    if evidence.verdict == "inconclusive":
        return f"Run folscope sweep with --set seeds={max(5, 2 * (evidence.seeds + evidence.silent))}."
    if evidence.verdict == "untestable":
        return next((advice for words, advice in _FOR_REASON.items() if words in evidence.reason.lower()), _AT_SCALE)
    return ""
