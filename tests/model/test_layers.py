"""The built-in mixers against their definitions, which are written here as plain loops, in float64."""

import math

import pytest
import torch

from folscope.model import mixers
from folscope.model.architecture import ModelConfig
from folscope.model.layout import Cache

WIDTH, HEADS, TIME = 16, 2, 11
CONFIG = ModelConfig(width=WIDTH, heads=HEADS).with_vocabulary(10)
POSITIONS = torch.arange(TIME)[None]


def mixer_and_input(name):
    torch.manual_seed(0)
    mixer = mixers.built(name, CONFIG).double().requires_grad_(False)
    for weight in mixer.parameters():
        weight.normal_(0, 0.4)
    return mixer, torch.randn(1, TIME, WIDTH, dtype=torch.float64)


def broken_stick(scores, head):
    left, weights = 1.0, []
    for score in reversed(scores):
        share = 1 / (1 + math.exp(2 - score))
        weights.insert(0, share * left)
        left *= 1 - share
    return weights


def alibi(scores, head):
    slope = 2 ** (-8 * (head + 1) / HEADS)
    odds = [math.exp(score - slope * (len(scores) - 1 - key)) for key, score in enumerate(scores)]
    return [odd / sum(odds) for odd in odds]


def attention_by_definition(mixer, x, weights_of, has_cursor):
    q, k, v = (x @ mixer.qkv.weight.T).view(TIME, 3, HEADS, -1).unbind(1)
    z = torch.zeros_like(v)
    for head in range(HEADS):
        before = []
        for t in range(TIME):
            row = weights_of([float(q[t, head] @ key) / math.sqrt(WIDTH / HEADS) for key in k[: t + 1, head]], head)
            if has_cursor and t:
                gate = float(torch.sigmoid(mixer.gate.weight[head] @ x[t] + mixer.gate.bias[head]))
                row = [gate * moved + (1 - gate) * own for moved, own in zip([0, *before], row, strict=True)]
            z[t, head] = sum(weight * value for weight, value in zip(row, v[:, head], strict=False))
            before = row
    return z.flatten(1) @ mixer.out.weight.T


def lstm_by_definition(mixer, x):
    lstm, outputs = mixer.lstm, []
    hidden = cell = torch.zeros(WIDTH, dtype=torch.float64)
    for token in x:
        gates = lstm.weight_ih_l0 @ token + lstm.bias_ih_l0 + lstm.weight_hh_l0 @ hidden + lstm.bias_hh_l0
        let_in, forget, candidate, let_out = gates.chunk(4)
        cell = forget.sigmoid() * cell + let_in.sigmoid() * candidate.tanh()
        hidden = let_out.sigmoid() * cell.tanh()
        outputs.append(mixer.out.weight @ hidden)
    return torch.stack(outputs)


DEFINITIONS = {
    "stick": lambda mixer, x: attention_by_definition(mixer, x, broken_stick, has_cursor=False),
    "cursor": lambda mixer, x: attention_by_definition(mixer, x, broken_stick, has_cursor=True),
    "alibi-cursor": lambda mixer, x: attention_by_definition(mixer, x, alibi, has_cursor=True),
    "lstm": lstm_by_definition,
}
each_mixer = pytest.mark.parametrize("name", DEFINITIONS)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)


@each_mixer
def test_a_mixer_computes_its_definition(name):
    mixer, x = mixer_and_input(name)
    assert_equal(mixer(x, POSITIONS)[0], DEFINITIONS[name](mixer, x[0]))


@each_mixer
def test_a_mixer_reads_every_earlier_token_and_no_later_one(name):
    mixer, x = mixer_and_input(name)
    jacobian = torch.autograd.functional.jacobian(lambda x: mixer(x, POSITIONS)[0].sum(-1), x)
    assert torch.equal(jacobian[:, 0].abs().sum(-1) > 0, torch.ones(TIME, TIME, dtype=torch.bool).tril())


@each_mixer
def test_packed_examples_come_out_as_they_do_alone(name):
    mixer, x = mixer_and_input(name)
    parts = x.split([4, 1, 6], 1)
    positions = [POSITIONS[:, : part.shape[1]] for part in parts]
    assert_equal(mixer(x, torch.cat(positions, 1)), torch.cat(list(map(mixer, parts, positions)), 1))


@each_mixer
def test_a_cache_changes_no_output(name):
    mixer, x = mixer_and_input(name)
    cache, outputs = Cache(TIME), []
    for part, positions in zip(x.split([5, 1, 1, 3, 1], 1), POSITIONS.split([5, 1, 1, 3, 1], 1), strict=True):
        outputs.append(mixer(part, positions, cache))
        cache.length += part.shape[1]
    assert_equal(torch.cat(outputs, 1), mixer(x, POSITIONS))
