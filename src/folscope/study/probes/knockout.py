"""What repeated names cost when heads are silenced."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from folscope.model.backends.backend import Backend
from folscope.probes import circuits
from folscope.probes.heads import silenced
from folscope.probes.interface import Probe
from folscope.probes.loss import MAIN_SETS, EncodedSet
from folscope.probes.means import Means
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec
from folscope.store.records import Record
from folscope.study.probes.roles import REPEATED_PREDICATE, name_roles

_EXAMPLES, _CONTROLS = 100, 3
_ONE_HEAD_IN = 24
_MOST_ALONE = 48  # heads. Of a larger model, only the top ones are silenced one by one


def measure(subject: Subject) -> Iterator[Record]:
    """Silence the top heads by each measure of attention, as many others, each head alone, and the induction heads."""
    inputs, model, name = subject.inputs, subject.heads, subject.inputs.main_set
    test_set = inputs.once("knockout", lambda: EncodedSet(name, inputs.examples(name)[:_EXAMPLES], subject))
    is_later_mention = test_set.shares.symbol == "later_mention"
    is_repeated_predicate = name_roles(test_set.examples, test_set.shares) == REPEATED_PREDICATE
    backend = subject.backend if model.model is subject.model else Backend(model.model)  # a converted copy

    @cache
    def losses_without(*numbers: int) -> np.ndarray:
        with silenced(model, numbers):
            return test_set.per_symbol(test_set.scorer.losses(backend))

    def rise(metric: str, choices: Iterable[Iterable[int]], **fields: str | int) -> Iterator[Record]:
        """Record the mean rise over some choices of heads."""
        rises = np.mean([losses_without(*sorted(numbers)) for numbers in choices], 0) - losses_without()
        counted = is_later_mention if metric == "later_mention_rise" else is_repeated_predicate
        return Means(test_set.shares.owner[counted]).records(metric, rises[counted], set=name, **fields)

    attended = circuits.from_attention(model, circuits.random_sequences(inputs, subject.backend.context))
    scores = {metric: values.mean(-1).flatten() for metric, values in attended.items()}  # each [head], across layers
    heads = np.arange(model.layers * model.heads)
    count = max(1, len(heads) // _ONE_HEAD_IN)
    tops = {metric: values.topk(count).indices.numpy() for metric, values in scores.items()}
    for metric, top in tops.items():
        yield from rise("later_mention_rise", [top], symbol=metric)
        for number in top:
            layer, head = divmod(int(number), model.heads)
            yield Record("knocked_out", 1, name, symbol=metric, layer=layer, head=head)
    others = np.setdiff1d(heads, list(tops.values()))
    if len(others) >= count:
        rng = np.random.default_rng(0)
        controls = [rng.choice(others, count, replace=False) for _ in range(_CONTROLS)]
        yield from rise("later_mention_rise", controls, symbol="other heads")

    for number in heads if len(heads) <= _MOST_ALONE else np.setdiff1d(heads, others):
        layer, head = divmod(int(number), model.heads)
        yield from rise("repeated_predicate_rise", [[number]], layer=layer, head=head)
    induction_heads = np.flatnonzero(scores["prefix_matching"] > circuits.THRESHOLDS["prefix_matching"])
    if len(induction_heads):  # together, as one may stand in for another
        yield from rise("induction_heads_rise", [induction_heads])


_UNIT = "rise in loss (nats per name)"
_FIGURES = [
    FigureSpec(
        "knockouts",
        "Head knock-outs",
        "The rise in loss on repeated names when the top heads by each score are zero-ablated. Compare it with the "
        "control, which ablates as many other heads.",
        [PanelSpec("later mentions", parts_of=[f"{main}/later_mention_rise" for main in MAIN_SETS])],
        _UNIT,
    ),
    FigureSpec(
        "knockouts-by-head",
        "Each head knocked out alone",
        "The rise in loss on repeated predicates. Heads can be redundant, so a small rise does not rule one out.",
        [
            PanelSpec(
                "repeated predicates", parts_of=[f"{main}/repeated_predicate_rise" for main in MAIN_SETS], by="head"
            )
        ],
        _UNIT,
        heat=True,
    ),
]
_RISE = Metric(label="rise in loss when heads are knocked out", unit="nats per name", combine="max")
_DECLARATION = Declaration(
    dict.fromkeys(["later_mention_rise", "repeated_predicate_rise", "induction_heads_rise"], _RISE),
    analysed="named",
    main_curves=[],
    sections=[SectionSpec("Knock-outs", figures=_FIGURES)],
)
PROBE = Probe("knockout", measure, declaration=_DECLARATION, needs="statements", reads_heads=True)
