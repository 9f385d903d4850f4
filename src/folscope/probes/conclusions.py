"""How often the model's most probable token is the right one at every place of a conclusion.

That is whether greedy decoding would write it, at the cost of one forward pass. Where trained rules go on differently
from the same left side, each of their tokens is right at the fork.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from folscope.probes.means import example_means
from folscope.probes.scoring import Scorer
from folscope.probes.subject import Subject
from folscope.store.evalset import TextExample
from folscope.store.records import Record
from folscope.text.alignment import Encoded, encode

_SETS = ("conclusions", "conclusions-held-out", "conclusions-new-wordings", "formulas-conclusions")


class _Conclusions:
    def __init__(self, name: str, subject: Subject) -> None:
        codec, examples = subject.material.codec, _first_half(subject.material.examples(name))
        self.rules = [example.rule for example in examples]
        self.encoded = _with_end(encode(codec, [example.text for example in examples]), codec.end)
        owner = self.encoded.owner
        self.fits = self.encoded.lengths <= subject.predictor.context
        prompts = np.array([example.prompt for example in examples])
        self.scored = (self.encoded.offsets[:, 0] >= prompts[owner]) & self.fits[owner]
        self.scorer = Scorer(self.encoded, codec.start, subject.predictor, self.scored)

        self.forks: list[tuple[int, int]] = []  # a place in `encoded`, and another token that is right there
        for number, example in enumerate(examples):
            start, stop = self.encoded.bounds[number : number + 2]
            for other in codec.encode(example.alternatives):
                pairs = zip(self.encoded.ids[start:stop], [*other, codec.end], strict=False)
                self.forks += [(start + at, theirs) for at, (ours, theirs) in enumerate(pairs) if ours != theirs][:1]

    def right(self, subject: Subject) -> np.ndarray:
        chosen = self.encoded.ids.copy()
        read = self.scorer.read(subject.predictor, lambda log_p: log_p.argmax(1, keepdim=True).float())
        chosen[self.scored] = read[:, 1]
        codec = subject.material.codec
        chosen[np.isin(chosen, codec.ends)] = codec.end
        wrong = chosen != self.encoded.ids
        for place, token in self.forks:
            wrong[place] &= chosen[place] != token
        return self.fits & (np.bincount(self.encoded.owner, wrong) == 0)


def _first_half(examples: list[TextExample]) -> list[TextExample]:
    """Of each rule's, since this runs at many more steps than the probe `completions`, which takes them all."""
    left = Counter(example.rule for example in examples)
    chosen = []
    for example in examples:
        if left[example.rule] > 0:
            chosen.append(example)
        left[example.rule] -= 2
    return chosen


def _with_end(encoded: Encoded, end: int) -> Encoded:
    """With end-of-text after each example, since a conclusion must also stop."""
    stops = encoded.bounds[1:]
    last_characters = encoded.offsets[stops - 1, 1:]
    return Encoded(
        np.insert(encoded.ids, stops, end),
        np.insert(encoded.offsets, stops, last_characters, axis=0),
        encoded.bounds + np.arange(len(encoded.bounds)),
    )


def _conclusions(subject: Subject, name: str) -> _Conclusions:
    return subject.material.once(("conclusions", name), lambda: _Conclusions(name, subject))


def measure(subject: Subject) -> Iterator[Record]:
    for name in _SETS:
        if name in subject.material.sets:
            conclusions = _conclusions(subject, name)
            yield from example_means("accuracy", conclusions.right(subject), name, rule=conclusions.rules)
