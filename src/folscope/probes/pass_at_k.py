"""pass@k: the share of new problems that some of k sampled attempts solves."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from folscope.data.definition import Example
from folscope.inference.sampling import Sample, pass_at, sample
from folscope.probes.accuracy import by_tag
from folscope.probes.interface import Probe
from folscope.probes.ladders import rung_means, rungs_of
from folscope.probes.means import Means
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec, share_metric
from folscope.store.records import Details, Record

_KS = [2**power for power in range(11)]


def measure(subject: Subject) -> Iterator[Record | Details]:
    tries, problems = subject.inputs.tries, subject.inputs.exam.sets.get("test", ())
    if not problems:
        return
    samples, right = _sampled(subject, problems)
    for k, shares in _passes(right, tries):
        yield from by_tag(f"pass@{k}", shares, "test", problems)
    yield Details("passes", "test", _table(problems, samples, tries))

    rungs = [rung for rung in rungs_of(subject) if rung.problems[0].tags]
    if of_rungs := [problem for rung in rungs for problem in rung.problems]:
        by_rung = rung_means(rungs)
        for k, shares in _passes(_sampled(subject, of_rungs)[1], tries):
            yield from by_rung.records(f"pass@{k}", np.array(shares), set="ladder")

    problem = np.arange(len(samples)) // tries  # [sample]
    tokens, entropy = np.array([(one.tokens, one.entropy) for one in samples]).T
    yield from Means(problem).records("sample_length", tokens, set="test")
    if tokens.any():
        yield from Means(problem, sizes=tokens).records("sample_entropy", entropy, set="test")


def _sampled(subject: Subject, problems: Sequence[Example]) -> tuple[list[Sample], np.ndarray]:
    """Return the samples of each problem in turn, and the number of its right ones."""
    inputs = subject.inputs
    exam, tries = inputs.exam, inputs.tries
    samples = sample(subject.backend, inputs.codec, problems, exam.judge, tries, seed=subject.step, tidy=exam.tidy)
    return samples, np.reshape([one.attempt.outcome.is_right for one in samples], (-1, tries)).sum(1)


def _passes(right: np.ndarray, tries: int) -> Iterator[tuple[int, list[float]]]:
    return ((k, [pass_at(k, tries, count) for count in right.tolist()]) for k in _KS if k <= tries)


def _table(problems: Sequence[Example], samples: Sequence[Sample], tries: int) -> pa.Table:
    """List each problem with the number of steps of each of its right attempts."""
    steps = [len(one.turns) if one.attempt.outcome.is_right else 0 for one in samples]
    of_right = [list(filter(None, steps[first : first + tries])) for first in range(0, len(steps), tries)]
    columns = {"prompt": [problem.prompt for problem in problems], "tries": [tries] * len(problems)}
    return pa.table(columns | {"steps": pa.array(of_right, pa.list_(pa.int64()))})


_FIGURE = FigureSpec(
    "pass-at-k",
    "pass@k on new problems",
    "Attempts are sampled at temperature 1. Where pass@1 rises and the highest k does not, the model has become more "
    "reliable on problems that it could already solve.",
    [
        PanelSpec("pass@k", {f"pass@{k}": f"test/pass@{k}" for k in _KS[::2]}, unit="share of problems"),
        PanelSpec("entropy", {"entropy": "test/sample_entropy"}, unit="nats per token"),
        PanelSpec("length", {"length": "test/sample_length"}, unit="tokens per attempt"),
    ],
)
_METRICS = {f"pass@{k}": share_metric(f"pass@{k}") for k in _KS} | {
    "sample_entropy": Metric(label="entropy of sampled answers", unit="nats per token"),
    "sample_length": Metric(label="length of sampled answers", unit="tokens"),
}
_DECLARATION = Declaration(
    _METRICS, analysed="overall", main_curves=[], sections=[SectionSpec("Do more tries help?", figures=[_FIGURE])]
)
PROBE = Probe(
    "pass_at_k", measure, declaration=_DECLARATION, needs="corpus", details=("passes",), reads_judge=lambda _: True
)
