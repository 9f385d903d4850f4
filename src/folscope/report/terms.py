"""The terms of the page, each defined where it is first used."""

import re
from collections.abc import Mapping

TERMS = {
    "transition": "a stretch in which a curve moves clearly faster, against log step, than before and after it",
    "nats": "the unit of loss. A loss of n means a probability of e to the minus n",
    "induction head": "a head that looks at what followed an earlier copy of the present token, and so can copy",
    "prefix matching": "how much of a head's attention goes where an induction head's would, on random tokens",
    "trigram": "a baseline that predicts each token from the two before it",
    "normalised": "loss among only the tokens that the test set has, so that ruling out the others does not count",
    "knock-out": "running the model with a head's output set to zero",
    "OV positivity": "from the weights: how far a head raises the tokens that it attends to, from -1 to 1",
    "QK positivity": "from the weights: how far a head seeks tokens that an earlier head has marked as like its own",
    "warm-up": "the first steps, in which the learning rate rises",
}


class Glossary:
    """For one page, read from top to bottom."""

    def __init__(self, further: Mapping[str, str]) -> None:
        self._undefined = {**TERMS, **further}

    def new_in(self, *texts: str) -> dict[str, str]:
        text = " ".join(texts)
        used = [term for term in self._undefined if re.search(rf"\b{term}", text, re.IGNORECASE)]
        return {term: self._undefined.pop(term) for term in used}
