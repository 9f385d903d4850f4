"""Loss and closing accuracy on Dyck strings, with one token a bracket, and as the tokenizer would merge them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from scipy.special import logsumexp

from folscope.data.alignment import Encoded, encode
from folscope.inference.scoring import Scorer
from folscope.probes.interface import Probe
from folscope.probes.loss import EncodedSet
from folscope.probes.means import Means
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.declarations import CurveSpec, Declaration, loss_metric, share_metric
from folscope.store.evalset import STANDARD_SETS, TextExample, dyck_sets
from folscope.store.records import Record
from folscope.study.dyck_language import CLOSERS, OPENERS

BRACKETS = OPENERS + CLOSERS
_TYPES = len(OPENERS)  # a bracket's kind is its place in BRACKETS, so a closer's is its opener's plus this
_CONFIDENT = 0.8


class _Strings:
    """One set's brackets, end to end."""

    def __init__(self, name: str, inputs: ProbeInputs) -> None:
        self.name = name
        self.description = inputs.sets[name]
        rows = []
        for string, example in enumerate(inputs.examples(name)):
            stack: list[tuple[int, int]] = []
            for place, (_, _, bracket) in enumerate(example.spans):
                kind = BRACKETS.index(bracket)
                opened_at, innermost = stack[-1] if stack else (place, 0)
                rows.append((string, kind, len(stack), innermost, place - opened_at))
                stack = [*stack, (place, kind)] if kind < _TYPES else stack[:-1]
        # For each bracket: its string and kind, and before it the depth, the open bracket and the distance to that.
        self.string, self.kind, self.level, self.innermost, self.distance = np.array(rows).T
        self.valid = np.isin(np.arange(len(BRACKETS)), self.kind)
        self.per_bracket = Means(self.string)
        self.per_string = Means(np.arange(self.string[-1] + 1))

    def records(self, log_p: np.ndarray, by_distance: bool) -> Iterator[Record]:
        """Yield the set's records, from the log-probabilities [place, kind]."""
        log_p = np.where(self.valid, log_p, -np.inf)
        places = np.arange(len(log_p))
        opens = logsumexp(log_p[:, :_TYPES], 1)
        closes = logsumexp(log_p[:, _TYPES:], 1)
        any_bracket = np.logaddexp(opens, closes)
        right_direction = np.where(self.kind < _TYPES, opens, closes)
        right_bracket = log_p[places, self.kind]
        losses = {
            "loss": -right_bracket,
            "normalised_loss": any_bracket - right_bracket,
            "mass_loss": -any_bracket,
            "direction_loss": any_bracket - right_direction,
            "type_loss": right_direction - right_bracket,
        }
        for metric, values in losses.items():
            yield from self.per_bracket.records(metric, values, set=self.name)
        totals = np.bincount(self.string, -right_bracket)
        yield from self.per_string.records("loss_per_statement", totals, set=self.name)

        inside = self.level > 0
        confident = log_p[places, self.innermost + _TYPES] > closes + math.log(_CONFIDENT)
        right, string, distance = confident[inside].astype(float), self.string[inside], self.distance[inside]
        yield self._closing_accuracy(right, string, distance)
        if by_distance:
            means = Means(string, {"symbol": distance.astype(str)})
            yield from means.records("closing_accuracy_by_distance", right, set=self.name)

    def _closing_accuracy(self, right: np.ndarray, string: np.ndarray, distance: np.ndarray) -> Record:
        """Average accuracy over distances. The error is from each string's influence on that mean."""
        group = np.unique(distance, return_inverse=True)[1]
        counts = np.bincount(group)
        accuracy = np.bincount(group, right) / counts
        influence = np.bincount(string, (right - accuracy[group]) / counts[group] / len(counts))
        error = math.sqrt(len(influence) * influence.var(ddof=1))
        return Record("closing_accuracy", float(accuracy.mean()), self.name, stderr=error, n=len(right))

    def floors(self) -> Iterator[Record]:
        """Yield the lowest loss that any model could reach. `normalised_floor` rules out end-of-text."""
        of_opener = math.log(2 * (self.description.bracket_types or 1))
        of_closer = np.where(self.level == self.description.depth, 0, math.log(2))
        raw = np.where(self.kind < _TYPES, of_opener, of_closer)
        of_not_ending = np.where(self.level == 0, math.log(2), 0)
        yield from self.per_bracket.records("floor", raw, set=self.name)
        yield from self.per_bracket.records("normalised_floor", raw - of_not_ending, set=self.name)


class _Variant:
    """All the sets of one variant, scored in one pass."""

    def __init__(self, names: list[str], subject: Subject) -> None:
        inputs, codec = subject.inputs, subject.inputs.codec
        self.sets = [_Strings(name, inputs) for name in names]
        examples = [example for name in names for example in inputs.examples(name)]
        texts, spans = [example.text for example in examples], [example.spans for example in examples]
        self.encoded = encode(codec, texts, apart=spans)
        self.bracket_ids = torch.tensor([ids[0] for ids in codec.encode(list(BRACKETS))])
        span_starts = [{start for start, _, _ in example.spans} for example in examples]
        token_starts = zip(self.encoded.owner.tolist(), self.encoded.offsets[:, 0].tolist(), strict=True)
        starts_span = np.array([start in span_starts[owner] for owner, start in token_starts])
        scored = starts_span & np.isin(self.encoded.ids, self.bracket_ids)
        self.scorer = Scorer(self.encoded, codec.start, subject.backend, scored)

    def records(self, subject: Subject, by_distance: bool = False) -> Iterator[Record]:
        brackets = self.bracket_ids.to(subject.backend.device)
        log_p = self.scorer.read(subject.backend, lambda log_p: log_p[:, brackets])[:, 1:]
        bounds = np.cumsum([len(strings.kind) for strings in self.sets])
        for strings, part in zip(self.sets, np.split(log_p, bounds[:-1]), strict=True):
            yield from strings.records(part, by_distance)

    def baselines(self, subject: Subject) -> Iterator[Record]:
        for strings in self.sets:
            yield from strings.floors()
            yield Record("uniform_loss", math.log(subject.backend.vocabulary), strings.name)
            yield Record("uniform_normalised_loss", math.log(strings.valid.sum()), strings.name)


class _Merged:
    """The sets as the tokenizer encodes whole strings. Each is small, so all are scored in one pass."""

    def __init__(self, sets: dict[str, list[TextExample]], subject: Subject) -> None:
        codec = subject.inputs.codec
        self.sets = [EncodedSet(f"{name}-merged", examples, subject) for name, examples in sets.items()]
        encoded = encode(codec, [example.text for examples in sets.values() for example in examples])
        self.tokens = np.unique(encoded.ids)
        self.scorer = Scorer(encoded, codec.start, subject.backend)

    def records(self, subject: Subject) -> Iterator[Record]:
        tokens = torch.from_numpy(self.tokens).to(subject.backend.device)
        read = self.scorer.read(subject.backend, lambda log_p: log_p.index_select(1, tokens))
        bounds = np.cumsum([len(test_set.encoded.ids) for test_set in self.sets])
        for test_set, part in zip(self.sets, np.split(read, bounds[:-1]), strict=True):
            of_target, of_tokens = part[:, 0], part[:, 1:]  # [place], [place, token]
            of_valid_tokens = logsumexp(of_tokens[:, np.isin(self.tokens, test_set.valid_tokens)], 1)
            yield from test_set.records(-of_target, of_valid_tokens - of_target)


def _names(inputs: ProbeInputs, variant: str) -> list[str]:
    return [name for name in inputs.sets_of("dyck") if inputs.sets[name].variant == variant]


def _variant(subject: Subject, variant: str) -> _Variant | None:
    """Return the sets of a variant, or None if the tokenizer has no single token for some bracket."""
    encoded = subject.inputs.codec.encode(list(BRACKETS))
    if any(len(ids) != 1 for ids in encoded) or len({ids[0] for ids in encoded}) < len(BRACKETS):
        return None
    return subject.inputs.once(("dyck", variant), lambda: _Variant(_names(subject.inputs, variant), subject))


def _merged(subject: Subject) -> _Merged | None:
    """Return the sets as whole strings, or None if the tokenizer gives one token a bracket anyway."""
    inputs = subject.inputs

    def encoded_whole() -> _Merged | None:
        sets = {
            name: [example._replace(spans=()) for example in inputs.examples(name)] for name in _names(inputs, "bare")
        }
        texts = [example.text for examples in sets.values() for example in examples]
        if _variant(subject, "bare") and list(map(len, inputs.codec.encode(texts))) == list(map(len, texts)):
            return None
        return _Merged(sets, subject)

    return inputs.once("dyck-merged", encoded_whole)


def measure(subject: Subject) -> Iterator[Record]:
    if bare := _variant(subject, "bare"):
        yield from bare.records(subject)
    if merged := _merged(subject):
        yield from merged.records(subject)


def measure_controls(subject: Subject) -> Iterator[Record]:
    for name in ("matched", "filled"):
        if variant := _variant(subject, name):
            yield from variant.records(subject, by_distance=name == "matched")


def baseline(subject: Subject) -> Iterator[Record]:
    encodings = []
    if bare := _variant(subject, "bare"):
        yield from bare.baselines(subject)
        encodings.append(bare.encoded)
    if merged := _merged(subject):
        for test_set in merged.sets:
            yield Record("uniform_loss", math.log(subject.backend.vocabulary), test_set.name)
            yield Record("uniform_normalised_loss", math.log(len(test_set.valid_tokens)), test_set.name)
            encodings.append(test_set.encoded)
    if subject.inputs.training:
        yield from _training_counts(subject.inputs, encodings)


def baseline_controls(subject: Subject) -> Iterator[Record]:
    if matched := _variant(subject, "matched"):
        yield from matched.baselines(subject)


def _training_counts(inputs: ProbeInputs, encodings: list[Encoded]) -> Iterator[Record]:
    """Count how often training shows each token of the sets, and each pair of neighbours."""
    strings = [encoded.ids[low:high].tolist() for encoded in encodings for low, high in pairwise(encoded.bounds)]
    tokens = sorted({token for string in strings for token in string})
    pairs = sorted({pair for string in strings for pair in pairwise(string)})
    size = len(tokens) + 1  # the last number stands for any other token
    number = np.full(inputs.codec.size, len(tokens), np.int32)
    number[tokens] = np.arange(len(tokens))
    counts = np.zeros((size, size), np.int64)
    for shard in (shard for stream in inputs.training for shard in stream):
        numbered = number[shard.tokens]  # a shard ends with end-of-text, so no token or pair is lost at its edge
        counts += np.bincount(numbered[:-1] * size + numbered[1:], minlength=size * size).reshape(size, size)
    text = dict(zip(tokens, inputs.codec.decode([token] for token in tokens), strict=True))
    for token in tokens:
        yield Record("training_count", counts[number[token]].sum(), "dyck", symbol=text[token])
    for first, second in pairs:
        count = counts[number[first], number[second]]
        yield Record("training_pair_count", count, "dyck", symbol=f"{text[first]} {text[second]}")


def _families() -> Iterator[CurveSpec]:
    """Declare dyck-1 as the mean over depths with round brackets only, and dyck-2+ as that over the other sets."""
    for ending, variant, remark in [("", "bare", ""), ("-merged", "merged", ", with merged brackets")]:
        for family, label in [("dyck-1", "Dyck-1 loss"), ("dyck-2+", "Dyck loss for k > 1")]:
            where = {"set": list(dyck_sets(STANDARD_SETS, family == "dyck-2+", variant))}
            for metric, kind in [("loss", "raw"), ("normalised_loss", "normalised")]:
                yield CurveSpec(f"{family}{ending}/{metric}", f"{kind} {label}{remark}", metric, where)


_METRICS = {
    "loss": loss_metric("Dyck loss", "nats per bracket", uniform="uniform_loss", floor="floor"),
    "normalised_loss": loss_metric(
        "normalised Dyck loss", "nats per bracket", uniform="uniform_normalised_loss", floor="normalised_floor"
    ),
    "closing_accuracy": share_metric("closing accuracy"),
}
_OF_CONTROLS = Declaration(_METRICS, analysed="named", main_curves=[], sections=[])  # the study draws both
_DECLARATION = replace(
    _OF_CONTROLS,
    curves=list(_families()),
    main_curves=["dyck-1/loss", "dyck-1/normalised_loss", "dyck-2+/loss"],
    scores=[f"{family}/{metric}" for family in ("dyck-1", "dyck-2+") for metric in ("loss", "normalised_loss")],
)
PROBE = Probe("dyck", measure, baseline, _DECLARATION, needs="corpus")
CONTROLS = Probe("dyck-controls", measure_controls, baseline_controls, _OF_CONTROLS, needs="corpus")
