import math
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from folscope.data.tokenizer import codec_of, gpt2_codec
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.corpus_folder import Corpus
from folscope.store.run_folder import RunFolder
from folscope.study.probes import dyck_loss as dyck


def with_stand_in(inputs, next_logits):
    """A subject whose logits are a function of the tokens so far."""

    def logits(ids, wanted):
        rows, width = ids.tolist(), ids.shape[1]
        return torch.stack([next_logits(rows[at // width][1 : at % width + 1]) for at in wanted.tolist()])

    subject = Subject(None, 0, inputs)
    subject.backend = SimpleNamespace(
        model=None,
        context=4096,
        vocabulary=inputs.codec.size,
        device=torch.device("cpu"),
        logits=logits,
        parallel_map=map,
    )
    return subject


def table(*records):
    frame = pd.DataFrame([record for own in records for record in own])
    return frame[frame.symbol.isna()].pivot(index="set", columns="metric", values="value")


@pytest.mark.parametrize(("types", "depth"), [(1, 1), (1, 4), (2, 3), (3, 7)])
def test_the_generator_scores_the_floor_and_closes_every_bracket(corpus_folder, types, depth):
    corpus = Corpus(corpus_folder)
    codec = codec_of(corpus)
    openers, closers = ([ids[0] for ids in codec.encode(list(own))][:types] for own in ("([{<", ")]}>"))

    def generator(read):
        stack, chances = [], torch.full((codec.size,), 1e-30)
        for token in read:
            stack = [*stack, openers.index(token)] if token in openers else stack[:-1]
        chances[closers[stack[-1]] if stack else codec.end] = 0.5
        if len(stack) < depth:
            chances[openers] = 0.5 / types
        return chances.log()

    subject, name = with_stand_in(ProbeInputs(codec, corpus), generator), f"dyck-{types}-{depth}-matched"
    row = table(dyck.measure_controls(subject), dyck.baseline_controls(subject)).loc[name]
    assert row.loss == pytest.approx(row.floor, abs=1e-6)
    assert row.normalised_loss == pytest.approx(row.normalised_floor, abs=1e-6)
    assert row.closing_accuracy == 1


def test_a_uniform_model_scores_the_log_of_the_valid_tokens(corpus_folder):
    corpus = Corpus(corpus_folder)
    codec = codec_of(corpus)
    for name, row in table(
        dyck.measure(with_stand_in(ProbeInputs(codec, corpus), lambda _: torch.zeros(codec.size)))
    ).iterrows():
        valid = len({bracket for example in corpus.eval_set(name).examples for bracket in example.text})
        assert (row.loss, row.normalised_loss) == pytest.approx((math.log(codec.size), math.log(valid)))
        assert valid == 2 or row.closing_accuracy == 0


def test_the_three_parts_add_up_to_the_raw_loss(smoke):
    rows = RunFolder(smoke).metrics().query("probe in ['dyck', 'dyck-controls'] and symbol.isna()")
    wide = rows.pivot(index=["step", "set"], columns="metric", values="value")
    assert len(wide) > 100
    assert (wide.mass_loss + wide.direction_loss + wide.type_loss).to_numpy() == pytest.approx(wide.loss.to_numpy())


def test_gpt2s_tokenizer_gets_both_encodings(corpus_folder):
    codec = gpt2_codec()
    subject = with_stand_in(ProbeInputs(codec, Corpus(corpus_folder)), lambda _: torch.zeros(codec.size))
    counts = {record.set: record.n for record in dyck.measure(subject) if record.metric == "loss"}
    texts = [example.text for example in subject.inputs.examples("dyck-1-3")]
    uniform = table(dyck.baseline(subject)).uniform_normalised_loss["dyck-1-3-merged"]
    assert uniform == math.log(len({token for ids in codec.encode(texts) for token in ids}))
    assert counts["dyck-1-3"] == sum(map(len, texts)) > counts["dyck-1-3-merged"] == sum(map(len, codec.encode(texts)))


def test_each_merged_set_is_normalised_over_its_own_tokens(corpus_folder):
    codec = gpt2_codec()
    logits = torch.randn(codec.size, generator=torch.Generator().manual_seed(0))
    subject = with_stand_in(ProbeInputs(codec, Corpus(corpus_folder)), lambda _: logits)
    found = table(dyck.measure(subject))
    for name in ("dyck-1-1", "dyck-1-3", "dyck-2-2"):
        ids = [token for tokens in codec.encode(subject.texts(name)) for token in tokens]
        for metric, among in [("loss", logits), ("normalised_loss", logits[sorted(set(ids))])]:
            expected = among.logsumexp(0) - logits[ids].mean()
            assert found[metric][f"{name}-merged"] == pytest.approx(expected.item(), abs=1e-4)


def test_training_counts_are_those_of_the_text(smoke):
    corpus = Corpus(smoke / "corpus")
    text = "\n".join(
        codec_of(corpus).decode(s.example(n).tolist() for s in corpus.stream for n in range(len(s.starts)))
    )
    counts = RunFolder(smoke).metrics().query("metric.str.startswith('training_')").set_index("symbol").value
    assert (counts["("], counts[") )"]) == (text.count("("), sum(text[n : n + 2] == "))" for n in range(len(text))))
    assert counts["["] == counts["( )"] == 0
