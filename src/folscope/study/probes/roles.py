"""Loss by the part that a token plays: which kind of name it spells, and which side of the statement it is on."""

from collections.abc import Iterator

import numpy as np

from folscope.probes.interface import Probe
from folscope.probes.loss import MAIN_SETS, EncodedSet, encoded_set
from folscope.probes.means import Means
from folscope.probes.subject import Subject
from folscope.store.declarations import CurveSpec, Declaration, FigureSpec, PanelSpec, SectionSpec, loss_metric
from folscope.store.records import Record
from folscope.study.corpus.stored import name_roles

REPEATED_PREDICATE = "repeated_predicate"


def _groupings(test_set: EncodedSet) -> tuple[Means, Means]:
    owner = test_set.encoded.owner
    has_conclusion = np.bincount(owner, test_set.in_conclusion)[owner] > 0
    sides = np.where(test_set.in_conclusion, "conclusion", "premises").astype(object)
    sides[~has_conclusion] = None
    roles = name_roles(test_set.examples, test_set.shares)
    return Means(test_set.shares.owner, {"symbol": roles}), Means(owner, {"symbol": sides})


def measure(subject: Subject) -> Iterator[Record]:
    test_set = encoded_set(subject, subject.inputs.main_set)
    by_name, by_side = subject.inputs.once("roles", lambda: _groupings(test_set))
    losses = test_set.scorer.losses(subject.backend)
    yield from by_name.records("name_loss", test_set.per_symbol(losses), set=test_set.name)
    yield from by_side.records("side_loss", losses, set=test_set.name)


_LABELS = {
    ("name_loss", REPEATED_PREDICATE): "loss on repeated predicates",
    ("name_loss", "repeated_constant"): "loss on repeated constants",
    ("name_loss", "first_predicate"): "loss on new predicates",
    ("side_loss", "premises"): "loss on premises",
    ("side_loss", "conclusion"): "loss on conclusions",
}
_FIGURE = FigureSpec(
    "roles",
    "Loss by a token's role",
    "A first mention is unpredictable, so the gap to repeated ones measures copying.",
    [
        PanelSpec(title + ending, parts_of=[f"{main}/{metric}"], unit=f"loss (nats per {unit})")
        for main, ending in MAIN_SETS.items()
        for metric, title, unit in [("name_loss", "names", "name"), ("side_loss", "sides", "token")]
    ],
)
_DECLARATION = Declaration(
    {"name_loss": loss_metric("loss on names", "nats per name"), "side_loss": loss_metric("loss")},
    [
        CurveSpec(f"{main}/{metric}/{role}", label + ending, metric, {"set": main, "symbol": role})
        for main, ending in MAIN_SETS.items()
        for (metric, role), label in _LABELS.items()
    ],
    analysed="named",
    main_curves=[f"validation/name_loss/repeated_{kind}" for kind in ("predicate", "constant")],
    sections=[SectionSpec("Names and conclusions", figures=[_FIGURE])],
)
PROBE = Probe("roles", measure, declaration=_DECLARATION, needs="statements")
