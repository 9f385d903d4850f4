"""What changed: the loss before and after a transition, by kind of symbol, by rule, and in a few statements."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import nn

from folscope.data.alignment import REST
from folscope.experiments.causes.curve_probe import CurveProbe
from folscope.model.backends.backend import Backend
from folscope.probes.loss import EncodedSet
from folscope.probes.subject import Subject
from folscope.store.why_folder import Share, Statement, What

_STATEMENTS = 4


def what_changed(curve_probe: CurveProbe, before: nn.Module, after: nn.Module) -> What:
    """Compare two models' losses on the curve's own examples, or else on its rule's, or else on the main set."""
    test_set = _test_set(curve_probe, after)
    losses = [test_set.scorer.losses(Backend(model)) for model in (before, after)]  # each [token]
    owner = test_set.shares.owner
    symbols = pd.DataFrame(
        {
            "kind": curve_probe.whole_inputs.kind.symbol_kinds(test_set),
            "example": owner,
            "rule": [test_set.examples[number].rule or "" for number in owner],
            "before": test_set.per_symbol(losses[0]),
            "after": test_set.per_symbol(losses[1]),
        }
    )
    if test_set.name in ("test", "seen"):  # a task's prompts are not predicted
        symbols = symbols[symbols.kind != REST].copy()
    wanted = curve_probe.entry.spec.where.get("symbol")
    wanted = [wanted] if isinstance(wanted, str) else wanted if isinstance(wanted, list) else []
    counted = symbols.kind.isin(wanted) | np.isin(test_set.shares.symbol[symbols.index], wanted)
    symbols["counted"] = counted if counted.any() and test_set.name in curve_probe.sets else True
    symbols["change"] = symbols.after - symbols.before

    of_curve = symbols[symbols.counted]
    direction = np.sign(of_curve.change.sum())
    most_changed = (direction * of_curve.groupby("example").change.mean()).nlargest(_STATEMENTS).index
    return What(
        test_set=test_set.name,
        kinds=list(_shares(symbols, "kind")),
        rules=list(_shares(of_curve, "rule")),
        statements=[_statement(test_set, number, *losses) for number in most_changed],
    )


def _test_set(curve_probe: CurveProbe, model: nn.Module) -> EncodedSet:
    inputs = curve_probe.whole_inputs
    subject = Subject(model, 0, inputs)
    candidates = list(curve_probe.sets) if len(curve_probe.sets) == 1 else []
    if curve_probe.rule:
        candidates += ["by-rule", "held-out"]
    for name in candidates:
        if name in inputs.sets and inputs.sets[name].family in ("text", "conclusions", "problems"):
            own = [example for example in inputs.examples(name) if curve_probe.rule in (None, example.rule)]
            if any(example.spans for example in own):
                return EncodedSet(name, own, subject)
    return EncodedSet(inputs.main_set, inputs.examples(inputs.main_set), subject)


def _shares(symbols: pd.DataFrame, column: str) -> Iterator[Share]:
    """Yield the shares of the change, largest first. They add up to 1, and one that opposes the rest is negative."""
    whole = symbols.change.sum() or np.inf
    groups = symbols.groupby(column)
    for name, share in (groups.change.sum() / whole).sort_values(ascending=False).items():
        group = groups.get_group(name)
        means = {"before": group.before.mean(), "after": group.after.mean()}
        yield Share(name=str(name), count=len(group), share=share, counted=bool(group.counted.any()), **means)


def _statement(test_set: EncodedSet, number: int, before: np.ndarray, after: np.ndarray) -> Statement:
    example = test_set.examples[number]
    pieces: list[tuple[str, float, float]] = []
    written = 0
    for token in range(*test_set.encoded.bounds[number : number + 2]):
        end = int(test_set.encoded.offsets[token, 1])
        if end > written or not pieces:
            pieces.append((example.text[written:end], before[token], after[token]))
        else:  # a further byte of the same character
            text, earlier, later = pieces.pop()
            pieces.append((text, earlier + before[token], later + after[token]))
        written = max(written, end)
    return Statement(rule=example.rule, pieces=pieces)
