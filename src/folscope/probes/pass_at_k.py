"""pass@k: the share of new problems that some of k sampled attempts solves."""

from collections.abc import Iterator

import numpy as np

from folscope.inference.sampling import pass_at, sample
from folscope.probes.accuracy import by_tag
from folscope.probes.interface import Probe
from folscope.probes.means import Means
from folscope.probes.subject import Subject
from folscope.store.declarations import Declaration, FigureSpec, Metric, PanelSpec, SectionSpec, share_metric
from folscope.store.records import Record

_KS = [2**power for power in range(11)]


def measure(subject: Subject) -> Iterator[Record]:
    exam, tries = subject.inputs.exam, subject.inputs.tries
    problems = exam.sets.get("test", ())
    if not problems:
        return
    codec = subject.inputs.codec
    samples = sample(subject.backend, codec, problems, exam.judge, tries, seed=subject.step, tidy=exam.tidy)
    right = np.reshape([one.attempt.outcome.is_right for one in samples], (-1, tries)).sum(1)  # [problem]
    for k in (k for k in _KS if k <= tries):
        yield from by_tag(f"pass@{k}", [pass_at(k, tries, count) for count in right.tolist()], "test", problems)

    problem = np.arange(len(samples)) // tries  # [sample]
    tokens, entropy = np.array([(one.tokens, one.entropy) for one in samples]).T
    yield from Means(problem).records("sample_length", tokens, set="test")
    if tokens.any():
        yield from Means(problem, sizes=tokens).records("sample_entropy", entropy, set="test")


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
PROBE = Probe("pass_at_k", measure, declaration=_DECLARATION, needs="corpus", reads_judge=lambda _: True)
