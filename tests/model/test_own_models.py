"""A user's whole model, or a user's layer in our blocks."""

import sys
from functools import partial

import own_models
import pytest
import tiny_task
import torch
from own_models import Recurrent, RunningMean, lstm, running_mean
from running import folscope as command
from torch import nn

import folscope
from folscope import InputError
from folscope.model.architecture import ModelConfig
from folscope.model.backends.backend import Backend
from folscope.model.backends.choice import fastest_backend
from folscope.model.guards import require_sound
from folscope.model.layout import by_example
from folscope.model.models import code_hash, hidden_matrices, initialised

FILE = own_models.__file__


def architecture(**keys):
    return ModelConfig(**{"width": 64, "context": 32} | keys).with_vocabulary(50)


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    settings = {"model.factory": lstm, "model.width": 48, "train.steps": 150, "train.batch": 32, "train.warmup": 10}
    settings |= {"problems.train.length": [2, 3], "problems.test.length": [3, 3], "problems.ladders.length": [3, 4]}
    settings |= {"problems.rung_problems": 8, "probes.cheap_points": 14, "probes.expensive_points": 1}
    return tiny_task.run(
        tmp_path_factory.mktemp("lstm") / "run", settings | {"train.muon_rate": 0.03, "train.rate": 0.03}
    )


def test_an_lstm_learns_and_reloads_as_itself(recurrent):
    assert recurrent.curve("test/accuracy").last > 0.7
    assert type(recurrent.model()) is Recurrent
    again = folscope.open_run(recurrent.path, {"model.factory": f"{FILE}:lstm"})
    assert torch.equal(again.logits(["<i> 1 2"]), recurrent.logits(["<i> 1 2"]))
    assert recurrent.activations(["<i> 1 2"], "lstm")["lstm"].shape == (1, 4, 48)


def test_without_its_code_a_run_has_its_records_and_report_and_says_how_to_give_the_model(recurrent, tmp_path):
    bare = folscope.open_run(recurrent.path)
    assert "The model lstm with" in bare.report().read_text("utf-8")
    for work in (bare.model, bare.sample, lambda: bare.measure("rank"), lambda: bare.branch(2, tmp_path / "branch")):
        with pytest.raises(InputError, match=r"--set model\.factory=FILE\.py:lstm"):
            work()
    assert "model.factory" in command("resume", recurrent.path, code=2).err
    assert "cannot" not in command("ask", recurrent.path, "<i> 1 2", "--set", f"model.factory={FILE}:lstm").err


def test_the_probes_of_the_loss_and_of_named_points_work_on_any_model(recurrent):
    recurrent.measure("hessian", "llc", "rank", steps=[150])
    assert recurrent.curve("hessian/top_eigenvalue").last > 0
    assert 1 < recurrent.curve("rank/effective_rank").last <= 48
    assert {"llc", "ladders"} <= set(recurrent.metrics().probe)


def test_why_names_the_modules_of_a_factorys_model(recurrent, tmp_path):
    found = recurrent.why("test/loss", tmp_path, groups="length=2", orders=2, jobs=1)
    assert list(found.parts.part) == ["lstm"] and found.parts.lost_when_knocked_out[0] > 0.5


class Noisy(Recurrent):
    def forward(self, ids):
        return self.head(nn.functional.dropout(self.lstm(self.embed(ids))[0], 0.3, self.training))


@pytest.mark.parametrize("model", [{"model.factory": Noisy}, {"model.mixers": [running_mean, "attention"]}])
def test_a_stopped_run_and_a_branch_repeat_the_unbroken_run_bit_for_bit(model, tmp_path):
    settings = model | {"model.layers": 2}
    whole = tiny_task.run(tmp_path / "whole", settings)
    tiny_task.run(tmp_path / "parts", settings | {"train.stop_at": 5})
    for other in (tiny_task.run(tmp_path / "parts", settings), whole.branch(7, tmp_path / "branch", report=False)):
        assert all(map(torch.equal, whole.model().parameters(), other.model().parameters()))


@pytest.mark.parametrize(
    ("before", "after"), [("self.head(self.lstm", "2 * self.head(self.lstm"), ("SCALE = 1", "SCALE = 3")]
)
def test_an_edited_model_neither_resumes_nor_loads(before, after, tmp_path):
    file = tmp_path / "model.py"
    file.write_text("SCALE = 1\n" + open(FILE).read().replace("self.embed(ids)", "SCALE * self.embed(ids)"))  # noqa: SIM115
    given = {"model.factory": f"{file}:lstm"}
    tiny_task.run(tmp_path / "run", given | {"train.stop_at": 5})
    file.write_text(file.read_text().replace(before, after))
    with pytest.raises(InputError, match=r"edit"):
        tiny_task.run(tmp_path / "run", given)
    with pytest.raises(InputError, match="other code wrote this model"):
        folscope.open_run(tmp_path / "run", given).model()


class Leaky(RunningMean):
    def forward(self, x, position_ids=None):
        return super().forward(x)


class SilentAtFirst(RunningMean):
    def __init__(self, config):
        super().__init__(config)
        self.scale.data.zero_()

    def forward(self, x):
        return self.scale * x.roll(-1, 1)


class ScaledByLength(RunningMean):
    def forward(self, x):
        return x * x.shape[1]


class Reservoir(nn.Module):
    def __init__(self, config, persistent=False):
        super().__init__()
        self.register_buffer("matrix", torch.randn(config.width, config.width), persistent)

    def forward(self, x):
        return x @ self.matrix


def test_a_mixers_random_numbers_are_its_own_and_follow_the_seed():
    config = architecture(mixers=partial(Reservoir, persistent=True), layers=1)
    require_sound(config, torch.device("cpu"))
    first, second = (initialised(config, seed).state_dict() for seed in (0, 1))
    drawn = [first["blocks.0.attention.matrix"], first["tokens.weight"], second["blocks.0.attention.matrix"]]
    assert torch.stack(drawn).flatten(1).corrcoef().triu(1).abs().max() < 0.1


def test_a_setting_that_acts_only_in_training_is_part_of_a_models_code():
    rates = [0.1]

    def dropping(config, noise=0):
        return nn.Dropout(rates[0])

    hashes = [code_hash(architecture(mixers=partial(dropping, noise=noise))) for noise in (0, 0, 1)]
    rates[0] = 0.5
    hashes.append(code_hash(architecture(mixers=partial(dropping, noise=0))))
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"factory": lambda config: Recurrent(config, bidirectional=True)}, "reads ahead"),
        ({"factory": lambda config: Recurrent(config, batch_first=False)}, "batch_first"),
        ({"factory": lambda config: nn.Embedding(config.vocabulary, 7)}, r"not the shape \[3, 32, 7\]"),
        ({"factory": lambda config: None}, "nn.Module, not NoneType"),
        ({"factory": lstm, "points": "ltsm"}, 'Did you mean "lstm"'),
        ({"factory": lstm, "mixers": running_mean}, "no effect"),
        ({"mixers": Leaky}, "sees the one before it"),
        ({"mixers": Reservoir}, "register_buffer"),
        ({"mixers": SilentAtFirst}, "reads ahead"),
        ({"mixers": ScaledByLength}, "length of the row"),
        ({"mixers": lambda config: nn.LSTM(config.width, config.width, batch_first=True)}, "not a tuple"),
    ],
)
def test_an_unsound_model_is_refused(keys, cause):
    with pytest.raises(InputError, match=cause):
        require_sound(architecture(**keys), torch.device("cpu"))


def test_the_guards_come_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="reads ahead"):
        tiny_task.run(tmp_path / "run", {"model.factory": lambda config: Recurrent(config, bidirectional=True)})
    assert not (tmp_path / "run").exists()


def test_built_in_mixers_are_refused_beside_a_factory_that_builds_none(tmp_path):
    with pytest.raises(InputError, match=r"model\.mixers would have no effect"):
        tiny_task.run(tmp_path, {"model.factory": lstm, "model.mixers": "stick"})


@pytest.mark.parametrize("seed", range(10))
def test_packed_rows_give_what_each_example_gives_alone(seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = [37, *torch.randint(1, 5, (600,), generator=generator).tolist(), 200]
    examples = [torch.randn(length, 3, generator=generator) for length in lengths]
    position_ids = torch.cat([torch.arange(length) for length in lengths])[None]
    found = by_example(lambda rows: rows.cumsum(1), torch.cat(examples)[None], position_ids)
    assert torch.allclose(found[0], torch.cat([example.cumsum(0) for example in examples]), atol=1e-5)


def test_a_mixer_without_a_cache_decodes_as_the_plain_model_does(capsys):
    model = initialised(architecture(mixers=[running_mean, "attention"]), 0).eval()
    assert type(fastest_backend(model)) is not Backend and not capsys.readouterr().err  # so the two have agreed


def test_muon_takes_the_hidden_matrices_even_where_the_vocabulary_is_as_large_as_the_width():
    found = hidden_matrices(initialised(architecture(factory=lstm, layers=1), 0))
    assert found == {"lstm.weight_ih_l0", "lstm.weight_hh_l0"}


def test_our_gpt_as_a_factory_is_the_stock_model():
    stock, given = (initialised(architecture(**keys), 3) for keys in ({}, {"factory": folscope.GPT}))
    assert all(map(torch.equal, stock.parameters(), given.parameters()))


def test_probes_of_heads_measure_the_layers_that_have_some_and_else_say_so(tmp_path, capsys):
    mixed = tiny_task.run(tmp_path / "mixed", {"model.layers": 2, "model.mixers": [running_mean, "attention"]})
    assert set(mixed.metrics().query("probe == 'circuits'").layer) == {1}
    assert mixed.activations(["<i> 1"], "blocks.0.attn.hook_mean")["blocks.0.attn.hook_mean"].shape == (1, 3, 16)
    pairs = [(folscope.Example("<i> 1 2", "2 1"), folscope.Example("<i> 1 3", "3 1"))]
    assert {"mixer 0", "head 1.1", "MLP 0"} <= set(mixed.patch(pairs).table.part)
    sys.modules["folscope.progress"].say_once.cache_clear()
    tiny_task.run(tmp_path / "headless", {"model.mixers": running_mean})
    assert capsys.readouterr().err.count('"circuits" does not apply') == 1


def test_mixers_are_the_arms_of_a_sweep(tmp_path):
    settings = {"task": tiny_task.reverse, **tiny_task.SETTINGS, "seeds": 1}
    settings["grid"] = {"model.mixers": ["attention", running_mean]}
    sweep = folscope.sweep("concluder", tmp_path, settings, jobs=1, report=False)
    assert list(sweep.arms) == ["mixersattention", "mixersrunning_mean"] and not sweep.failures
    assert type(sweep.runs[1].model().blocks[0].attention).__name__ == "RunningMean"
