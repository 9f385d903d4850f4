"""Raw and normalised loss on each test set: as a whole, by rule, by symbol and by complexity."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from folscope.data.alignment import REST, Encoded, encode, shares
from folscope.data.tokenizer import Codec
from folscope.inference.scoring import Scorer
from folscope.probes.interface import Probe
from folscope.probes.means import Means
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.declarations import CurveSpec, Declaration, FigureSpec, PanelSpec, SectionSpec, loss_metric
from folscope.store.evalset import SetDescription, TextExample
from folscope.store.records import Record

_TRIGRAM_TOKENS = 10_000_000
_DISCOUNT = 0.75


class EncodedSet:
    """A test set under one tokenizer."""

    def __init__(
        self, name: str, examples: list[TextExample], subject: Subject, description: SetDescription | None = None
    ) -> None:
        self.name = name
        self.examples = examples
        self.description = description or SetDescription(label=name)
        self.encoded = encode(subject.inputs.codec, [example.text for example in examples])
        self.scorer = Scorer(self.encoded, subject.inputs.codec.start, subject.backend)
        self.valid_tokens = torch.from_numpy(np.unique(self.encoded.ids))
        self.shares = shares(self.encoded, [example.spans for example in examples])

    def losses(self, subject: Subject) -> tuple[np.ndarray, np.ndarray]:
        """Return each token's raw loss, and its loss among the set's valid tokens."""
        valid = self.valid_tokens.to(subject.backend.device)
        read = self.scorer.read(subject.backend, lambda log_p: log_p.index_select(1, valid).logsumexp(1, True))
        of_token, of_valid_tokens = read.T
        return -of_token, of_valid_tokens - of_token

    def per_example(self, losses: np.ndarray) -> np.ndarray:
        return np.bincount(self.encoded.owner, losses, len(self.examples))

    def per_symbol(self, losses: np.ndarray) -> np.ndarray:
        return self.shares.weights @ losses

    @cached_property
    def in_conclusion(self) -> np.ndarray:
        """Whether each token comes after its example's prompt."""
        prompts = np.array([example.prompt for example in self.examples])[self.encoded.owner]
        return (prompts > 0) & (self.encoded.offsets[:, 0] >= prompts)

    def _column(self, field: str) -> np.ndarray:
        values = (getattr(example, field) for example in self.examples)
        return np.array([None if value is None else str(value) for value in values], object)

    @cached_property
    def token_means(self) -> list[Means]:
        """The groupings of tokens: overall, then by rule."""
        numbers, lengths = np.arange(len(self.examples)), self.encoded.lengths
        means = [Means(numbers, sizes=lengths)]
        if self.description.by_rule:
            means.append(Means(numbers, {"rule": self._column("rule")}, lengths))
        return means

    @cached_property
    def symbol_means(self) -> list[Means]:
        if not any(example.spans for example in self.examples):
            return []
        owner, symbol = self.shares.owner, self.shares.symbol
        means = [Means(owner, {"symbol": symbol})]
        if self.description.by_rule:
            means.append(Means(owner, {"symbol": symbol, "rule": self._column("rule")[owner]}))
        return means

    @cached_property
    def other_means(self) -> dict[str, Means]:
        """The further groupings of the raw loss, by metric."""
        numbers = np.arange(len(self.examples))
        sizes_in_bytes = np.array([len(example.text.encode()) for example in self.examples])
        means = {"loss_per_statement": Means(numbers), "loss_per_byte": Means(numbers, sizes=sizes_in_bytes)}
        if self.description.by_complexity:
            for measure in ("depth", "variables", "steps"):
                means[f"loss_by_{measure}"] = Means(numbers, {"symbol": self._column(measure)}, self.encoded.lengths)
        return means

    def records(self, raw: np.ndarray, normalised: np.ndarray) -> Iterator[Record]:
        """Record the means of each token's two losses."""
        for groupings, summed in [(self.token_means, self.per_example), (self.symbol_means, self.per_symbol)]:
            for metric, losses in [("loss", raw), ("normalised_loss", normalised)]:
                for means in groupings:
                    yield from means.records(metric, summed(losses), set=self.name)
        for metric, means in self.other_means.items():
            yield from means.records(metric, self.per_example(raw), set=self.name)


class Trigram:
    """An interpolated Kneser-Ney trigram model."""

    def __init__(self, tokens: np.ndarray, vocabulary: int, end: int) -> None:
        self.size, self.end = vocabulary, end
        ids = np.concatenate([[end, end], tokens]).astype(np.int64)
        before = np.where(ids[1:-1] == end, end, ids[:-2])  # an example's start knows nothing of the last one
        keys, counts = np.unique((before * vocabulary + ids[1:-1]) * vocabulary + ids[2:], return_counts=True)
        self._orders = [(keys, counts)]
        for span in (vocabulary**2, vocabulary):  # shorter n-grams count the contexts that they continue
            self._orders.append(np.unique(self._orders[-1][0] % span, return_counts=True))

    def losses(self, encoded: Encoded) -> np.ndarray:
        place = np.arange(len(encoded.ids)) - encoded.bounds[encoded.owner]
        first, second = (np.where(place < back, self.end, np.roll(encoded.ids, back)) for back in (2, 1))
        chance = np.full(len(place), 1 / self.size)
        for (keys, counts), context in zip(
            self._orders[::-1], (0 * place, second, first * self.size + second), strict=True
        ):
            totals = np.append(0, np.cumsum(counts))
            low, at, after, high = (
                np.searchsorted(keys, context * self.size + token)
                for token in (0, encoded.ids, encoded.ids + 1, self.size)
            )
            discounted = np.maximum(totals[after] - totals[at] - _DISCOUNT, 0) + _DISCOUNT * (high - low) * chance
            chance = np.where(high > low, discounted / np.maximum(1, totals[high] - totals[low]), chance)
        return -np.log(chance)


def trigram(inputs: ProbeInputs) -> Trigram | None:
    """Fit a trigram model to the corpus's first tokens, or return None if the model has another tokenizer."""

    def fitted() -> Trigram | None:
        corpus = inputs.corpus
        if corpus is None:
            return None
        codec = Codec.load(corpus.folder / TOKENIZER)
        if codec.tokenizer.get_vocab() != inputs.codec.tokenizer.get_vocab():
            return None
        return Trigram(corpus.stream.read(0, min(_TRIGRAM_TOKENS, len(corpus.stream))), codec.size, codec.end)

    return inputs.once("trigram", fitted)


def encoded_set(subject: Subject, name: str) -> EncodedSet:
    """Return a test set under the subject's tokenizer. It is encoded once for a run."""
    inputs = subject.inputs
    return inputs.once(("loss", name), lambda: EncodedSet(name, inputs.examples(name), subject, inputs.sets[name]))


def measure(subject: Subject) -> Iterator[Record]:
    for name in subject.inputs.sets_of("text"):
        test_set = encoded_set(subject, name)
        yield from test_set.records(*test_set.losses(subject))
    for name in subject.inputs.sets_of("problems"):  # on their answers alone
        test_set = encoded_set(subject, name)
        losses = test_set.per_symbol(test_set.scorer.losses(subject.backend))
        is_answer = test_set.shares.symbol != REST
        yield from Means(test_set.shares.owner[is_answer]).records("loss", losses[is_answer], set=name)


def baseline(subject: Subject) -> Iterator[Record]:
    model = trigram(subject.inputs)
    for name in subject.inputs.sets_of("text"):
        test_set = encoded_set(subject, name)
        yield Record("uniform_loss", math.log(subject.backend.vocabulary), name)
        yield Record("uniform_normalised_loss", math.log(len(test_set.valid_tokens)), name)
        if model:
            losses = model.losses(test_set.encoded)
            for means in test_set.token_means:
                yield from means.records("trigram_loss", test_set.per_example(losses), set=name)
            for means in test_set.symbol_means[:1]:
                yield from means.records("trigram_loss", test_set.per_symbol(losses), set=name)


MAIN_SETS = {"validation": "", "statements": ", in your statements"}  # whose symbols are shown, with a title's ending
_SYMBOLS = {
    "brackets": (["(", ")"], "grouping brackets"),
    "connectives": (["∧", "∨"], "∧ and ∨"),
    "first_mention": (["first_mention"], "new names"),
    "later_mention": (["later_mention"], "repeated names"),
} | {symbol: ([symbol], symbol) for symbol in "()∧∨¬→↔"}
_CURVES = [
    CurveSpec("validation/loss", "validation loss", "loss", {"set": "validation"}),
    CurveSpec("folio/loss", "loss on FOLIO", "loss", {"set": "folio"}),
    CurveSpec("held-out/normalised_loss", "normalised loss on held-out rules", "normalised_loss", {"set": "held-out"}),
    *(
        CurveSpec(
            f"{main}/normalised_loss/{name}",
            f"normalised loss on {label}{ending}",
            "normalised_loss",
            {"set": main, "symbol": symbols},
        )
        for main, ending in MAIN_SETS.items()
        for name, (symbols, label) in _SYMBOLS.items()
    ),
]
_SETS = {"train": "training", "test": "new problems", "seen": "trained problems", "validation": "validation"}
_SETS |= {"held-out": "held-out rules", "folio": "FOLIO", "statements": "your statements"}
_SETS |= {"dyck-1": "Dyck, k = 1", "dyck-2+": "Dyck, k > 1"}
_SYMBOL_PANELS = {  # by the curve whose transitions are marked
    "brackets": ("brackets", {"(": "(", ")": ")", "( of arguments": "arg("}),
    "connectives": ("connectives", {sign: sign for sign in "∧∨¬"}),
    "later_mention": ("names", {"new names": "first_mention", "repeated names": "later_mention"}),
}
_FIGURES = [
    FigureSpec(
        "losses",
        "Loss on each test set",
        "Prompts count only in the logic corpus, and end-of-text only in the training loss.",
        [PanelSpec(title, {"loss": f"{name}/loss"}) for name, title in _SETS.items()],
        "loss (nats per token)",
    ),
    FigureSpec(
        "symbols",
        "Brackets, connectives and names",
        "The transitions are those of the grouping brackets, of ∧ and ∨, and of repeated names. A name's first mention "
        "is unpredictable, so the gap to its later mentions measures copying.",
        [
            PanelSpec(
                title + ending,
                {label: f"{main}/normalised_loss/{symbol}" for label, symbol in symbols.items()},
                marks=[f"{main}/normalised_loss/{marked}"],
            )
            for main, ending in MAIN_SETS.items()
            for marked, (title, symbols) in _SYMBOL_PANELS.items()
        ],
        "normalised loss (nats per symbol)",
    ),
    FigureSpec(
        "held-out-rules",
        "Loss on each held-out rule",
        "A rule's length and number of names also move its loss, so read the change in a gap rather than its size.",
        [PanelSpec("loss", {"trained rules": "by-rule/loss"}, ["held-out/loss"], by="rule")],
        "loss (nats per token)",
    ),
    FigureSpec(
        "generalisation",
        "New names, new schemas and harder ones",
        "The gap to validation loss is the generalisation gap. Where each word is one token, new names are "
        "tokens that were never trained. By depth, the deeper schemas are also the longer ones.",
        [
            *(
                PanelSpec(name, {"loss": f"{name}/loss"})
                for name in ("new-names", "new-schemas", "harder", "logicbench")
            ),
            PanelSpec("by depth", parts_of=["new-schemas/loss_by_depth", "harder/loss_by_depth"]),
            PanelSpec("by depth, at equal length", {"deep": "harder-deep/loss", "flat": "harder-flat/loss"}),
        ],
        "loss (nats per token)",
    ),
]
_DECLARATION = Declaration(
    {
        "loss": loss_metric("loss", uniform="uniform_loss", trigram="trigram_loss"),
        "normalised_loss": loss_metric("normalised loss", uniform="uniform_normalised_loss"),
        "loss_per_statement": loss_metric("loss", "nats per statement"),
        "loss_per_byte": loss_metric("loss", "nats per byte"),
    },
    _CURVES,
    "overall",
    unanalysed_metrics=["loss_per_statement", "loss_per_byte"],
    symbol_unit="nats per symbol",
    main_curves=[
        *(f"{name}/loss" for name in ("test", "validation", "statements", "folio")),
        *(f"validation/normalised_loss/{name}" for name in _SYMBOL_PANELS),
        "held-out/normalised_loss",
    ],
    scores=[f"{name}/loss_per_{unit}" for name in (*MAIN_SETS, "held-out", "folio") for unit in ("statement", "byte")],
    sections=[SectionSpec("Loss", figures=_FIGURES)],
)
PROBE = Probe("loss", measure, baseline, _DECLARATION, needs="statements")
