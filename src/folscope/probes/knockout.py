"""What later mentions of a name cost when the top heads are silenced, against as many other heads."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import torch

from folscope.model.gpt import GPT
from folscope.probes import circuits
from folscope.probes.loss import Prepared
from folscope.probes.means import Means
from folscope.probes.predictors import Ours
from folscope.probes.subject import Subject
from folscope.store.records import Record

_EXAMPLES, _CONTROLS = 100, 3
_ONE_HEAD_IN = 24


def _losses(model: GPT, own: Prepared, silenced: Sequence[int] | np.ndarray) -> np.ndarray:
    """Each symbol's loss, with these heads' outputs set to zero. Heads are numbered across layers."""
    shape = model.shape
    kept = torch.ones(shape.layers * shape.heads, shape.width // shape.heads, device=model.unembedding.device)
    kept[list(silenced)] = 0
    with ExitStack() as hooks:
        for layer, mask in enumerate(kept.reshape(shape.layers, -1)):
            out = model.get_submodule(f"blocks.{layer}.attention.out")
            hooks.enter_context(out.register_forward_pre_hook(lambda _, inputs, mask=mask: (inputs[0] * mask,)))
        return own.shares.weights @ -own.scorer.read(Ours(model))[:, 0]


def measure(subject: Subject) -> Iterator[Record]:
    model, material = subject.gpt, subject.material
    name = "validation" if "validation" in material.set_names else "statements"
    own = material.once("knockout", lambda: Prepared(name, material.examples(name)[:_EXAMPLES], subject))
    later = own.shares.symbol == "later_mention"
    means, intact = Means(own.shares.owner[later]), _losses(model, own, [])
    scores = circuits.from_attention(model, circuits.random_sequences(material, model.shape.context))
    heads = model.shape.layers * model.shape.heads
    count = max(1, heads // _ONE_HEAD_IN)
    tops = {metric: values.mean(-1).flatten().topk(count).indices.numpy() for metric, values in scores.items()}
    for metric, top in tops.items():
        yield from means.records(
            "later_mention_rise", (_losses(model, own, top) - intact)[later], set=name, symbol=metric
        )
        for layer, head in (divmod(int(number), model.shape.heads) for number in top):
            yield Record("knocked_out", 1, name, symbol=metric, layer=layer, head=head)
    others, rng = np.setdiff1d(np.arange(heads), list(tops.values())), np.random.default_rng(0)
    if len(others) >= count:
        control = np.mean([_losses(model, own, rng.choice(others, count, replace=False)) for _ in range(_CONTROLS)], 0)
        yield from means.records("later_mention_rise", (control - intact)[later], set=name, symbol="other heads")
