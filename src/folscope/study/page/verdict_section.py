"""The section of a page that has the verdicts on the study's claims."""

from collections.abc import Sequence

from folscope.analysis.arms import Arm
from folscope.analysis.verdicts import judge
from folscope.report.chapters import ClaimSection
from folscope.study.claims.standing import advice, limit_of_trust, trusted_step
from folscope.study.claims.thirteen import CLAIMS

_SCALE = (
    "The study had 124M parameters, 4.9B tokens, GPT-2's tokenizer and one seed. "
    "A verdict at one scale is not a verdict at another."
)


def section(arms: Sequence[Arm], is_shown: bool, notes: list[str]) -> ClaimSection:
    """Judge every claim, and add to `notes` where judging had to end early."""
    if limit := limit_of_trust(arms[0].runs):
        notes.append(limit)
    judged = [judge(claim, arms) for claim in CLAIMS]
    return ClaimSection("The study's claims", judged, f"{_what_is_judged(arms[0])} {_SCALE}", is_shown, advice)


def _what_is_judged(arm: Arm) -> str:
    steps = [trusted_step(run) for run in arm.runs]
    last = f"{min(steps):,}" if min(steps) == max(steps) else f"{min(steps):,} to {max(steps):,}, by seed,"
    return f"These verdicts are on {arm.name}, up to step {last} of {arm.first.config.train.steps:,}."
