import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from tokenizers.processors import TemplateProcessing

from folscope.data.alignment import Encoded, encode, shares
from folscope.data.tokenizer import Codec, gpt2_codec, logic_codec
from folscope.inference.decoding import complete
from folscope.logic.syntax.parser import marks
from folscope.model.architecture import ModelConfig
from folscope.model.backends.backend import Backend
from folscope.model.backends.c_backend import CBackend
from folscope.model.backends.torch_backends import FusedBackend
from folscope.model.models import initialised
from folscope.probes import loss
from folscope.probes.isolation import measured
from folscope.probes.loss import Trigram
from folscope.probes.means import Means
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import TextExample, standard_set
from folscope.study.probes import knockout, pairs

TEXTS = ["Café(zoë) ∧ ¬(Bird(x) ∨ Café(zoë)) ⊨ Café(zoë)", "p ∨ ¬p", "∀x (Likes(x, tom) → (Bird(x) ⊕ Fish(x)))"]


@pytest.fixture(params=["logic", "gpt2"])
def codec(request):
    return gpt2_codec() if request.param == "gpt2" else logic_codec(["Bird", "Fish"], 400)


def subject_of(codec, context=64, corpus=None):
    model = initialised(ModelConfig(layers=2, heads=2, width=16, context=context).with_vocabulary(codec.size), 0)
    for weight in model.parameters():
        weight.data *= 20 if weight.dim() > 1 else 1
    statements = standard_set("statements", [TextExample(text, "own", tuple(marks(text))) for text in TEXTS])
    return Subject(model.eval().requires_grad_(False), 0, ProbeInputs(codec, corpus, None if corpus else statements))


def alone(subject, ids, valid=None):
    logits = subject.model(torch.tensor([[subject.inputs.codec.end, *ids[:-1]]]))[0]
    if valid:
        logits[:, [token for token in range(logits.shape[1]) if token not in valid]] = -torch.inf
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids), reduction="none").numpy()


def test_examples_in_a_batch_cost_what_each_does_alone(codec):
    subject = subject_of(codec)
    for found, ids in zip(subject.token_losses(TEXTS * 2), codec.encode(TEXTS * 2), strict=True):
        assert found == pytest.approx(alone(subject, ids), abs=1e-4)


def test_losses_follow_their_definitions_and_symbols_add_up(codec):
    subject, encoded = subject_of(codec), codec.encode(TEXTS)
    rows = pd.DataFrame(measured(loss.measure, subject)).query("rule.isna()")
    for metric, valid in [("loss", None), ("normalised_loss", {token for ids in encoded for token in ids})]:
        expected = np.concatenate([alone(subject, ids, valid) for ids in encoded])
        own = rows[rows.metric == metric]
        assert own[own.symbol.isna()].value.item() == pytest.approx(expected.mean(), abs=1e-4)
        assert (own.value * own.n)[own.symbol.notna()].sum() == pytest.approx(expected.sum(), rel=1e-5)
    counts = rows.query("metric == 'loss'").set_index("symbol").n
    assert counts[["(", "arg(", "first_mention", "later_mention"]].tolist() == [3, 7, 8, 5]


def test_a_symbol_of_several_bytes_after_an_accented_name_gets_its_own_tokens():
    codec, text = gpt2_codec(), "Café(zoë) ∧ ¬(Q(zoë))"
    encoded = encode(codec, [text])
    found = shares(encoded, [marks(text)])
    weights = found.weights.toarray()
    own = encoded.ids[weights[list(found.symbol).index("∧")] > 0]
    assert len(own) > 1 and codec.decode([own.tolist()]) == [" ∧"]
    assert codec.decode([encoded.ids[-1:].tolist()]) == ["))"]
    assert dict(zip(found.symbol[weights[:, -1] > 0], weights[weights[:, -1] > 0, -1], strict=True)) == {
        "arg)": 0.5,
        ")": 0.5,
    }


def test_a_tokenizer_that_adds_a_start_token_still_gives_exactly_one():
    plain, adding = logic_codec(["Bird"], 400), logic_codec(["Bird"], 400).tokenizer
    adding.post_processor = TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", plain.end)])
    assert adding.encode("p").ids[0] == plain.end
    subject = subject_of(Codec.of(adding, plain.end))
    assert subject.token_losses(TEXTS[:1])[0] == pytest.approx(alone(subject, plain.encode(TEXTS)[0]), abs=1e-4)


def test_an_example_longer_than_the_context_is_scored_whole():
    codec = logic_codec([], 400)
    subject, ids = subject_of(codec, context=16), codec.encode(TEXTS)[0]
    found = subject.token_losses(TEXTS[:1])[0]
    assert len(found) == len(ids) > 32
    assert found[:16] == pytest.approx(alone(subject, ids[:16]), abs=1e-4)
    assert found[-1] == pytest.approx(
        -subject.model(torch.tensor([ids[-17:-1]]))[0, -1].log_softmax(0)[ids[-1]].item(), abs=1e-4
    )


def test_the_standard_error_is_over_examples():
    values = np.array([1.0, 2, 4, 7])
    (once,) = Means(np.arange(4)).records("loss", values)
    (repeated,) = Means(np.arange(4).repeat(9)).records("loss", values.repeat(9))
    assert once.stderr == pytest.approx(values.std(ddof=1) / 2) == repeated.stderr
    assert (once.n, repeated.n) == (4, 36)


def test_the_trigram_model_is_kneser_ney():
    tokens = np.random.default_rng(0).integers(1, 6, 60)
    padded = [0, 0, *tokens.tolist()]
    orders = [Counter(zip(padded, padded[1:], padded[2:], strict=False))]
    orders.append(Counter(gram[1:] for gram in orders[0]))
    orders.append(Counter(gram[1:] for gram in orders[1]))

    def chance(gram):
        if not gram:
            return 1 / 7
        counts = {own: count for own, count in orders[3 - len(gram)].items() if own[:-1] == gram[:-1]}
        spread = max(counts.get(gram, 0) - 0.75, 0) + 0.75 * len(counts) * chance(gram[1:])
        return spread / sum(counts.values()) if counts else chance(gram[1:])

    test = [0, 0, 1, 2, 6, 3, 3, 5, 1]
    found = Trigram(tokens, 7, 0).losses(Encoded(np.array(test[2:]), np.empty(0), np.array([0, 7])))
    assert found == pytest.approx([-math.log(chance(tuple(test[n : n + 3]))) for n in range(7)])


def test_pair_accuracy_compares_whole_statements(corpus_folder):
    corpus = Corpus(corpus_folder)
    subject = subject_of(Codec.load(corpus_folder / "tokenizer.json"), 512, corpus)
    texts = [example.text for example in corpus.eval_set("pairs-held-out").examples]
    totals = np.array([alone(subject, ids).sum() for ids in subject.inputs.codec.encode(texts)])
    found = next(record for record in measured(pairs.measure, subject) if record.set == "pairs-held-out")
    assert (found.value, found.n) == (pytest.approx((totals[::2] < totals[1::2]).mean()), len(texts) // 2)


def test_a_knock_out_equals_zeroing_the_heads_output_weights():
    subject = subject_of(logic_codec([], 400))
    records = [record for record in measured(knockout.measure, subject) if record.symbol == "prefix_matching"]

    def later():
        return next(record.value for record in measured(loss.measure, subject) if record.symbol == "later_mention")

    (rise, head), before = records, later()
    subject.model.blocks[head.layer].attention.out.weight[:, 8 * head.head : 8 * head.head + 8] = 0
    assert rise.value == pytest.approx(later() - before, abs=1e-4) and abs(rise.value) > 1e-3


@pytest.mark.parametrize("positions", ["learned", "rotary"])
@pytest.mark.parametrize("backend", [Backend, FusedBackend, CBackend])
def test_completions_in_a_batch_are_each_prompts_greedy_one(positions, backend):
    model = initialised(ModelConfig(width=16, heads=2, positions=positions).with_vocabulary(64), 3).eval()
    for weight in model.parameters():
        weight.data *= 30 if weight.dim() > 1 else 1
    prompts, limits = [[5, 6], [9, 8, 7, 6, 5], [1]], [12, 9, 20]
    for prompt, limit, found in zip(
        prompts, limits, complete(backend(model), prompts, limits, Codec(None, 0, (0,))), strict=True
    ):
        ids = list(prompt)
        while len(ids) < limit and (token := int(model(torch.tensor([[0, *ids]]))[0, -1].argmax())):
            ids.append(token)
        assert found == ids
