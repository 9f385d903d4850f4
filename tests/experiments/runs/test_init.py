"""`train.init`, and tasks with their own tokenizer, data and rewards."""

import shutil

import numpy as np
import pytest
import tiny_task
import torch
import transformers
from own_models import lstm
from tiny_task import reverse
from tokenizers import Tokenizer
from tokenizers.models import BPE

import folscope
from folscope import Example, InputError
from folscope.data.exam import stored_problems
from folscope.data.tokenizer import logic_codec
from folscope.store.run_folder import RunFolder

ARCHITECTURE = dict.fromkeys(["model.layers", "model.width", "model.heads"])


def shout(random, split):
    for _ in range(100):
        words = random.choices([f"w{number}" for number in range(70)], k=2)
        yield Example(" ".join(words), words[0])


def tuned(out, init, settings=()):
    return tiny_task.run(out, {"train.init": str(init), "task": shout, **ARCHITECTURE, **dict(settings)})


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    settings = {"train.steps": 60, "train.batch": 8, "train.snapshots": 3, "problems.count": 150, "model.width": 32}
    return tiny_task.run(tmp_path_factory.mktemp("init") / "first", settings)


def test_old_words_keep_their_embeddings_and_new_ones_get_fresh_ones(first, tmp_path):
    run = tuned(tmp_path, first.path, {"model.test_context": 40})
    assert run.config["model"]["test_context"] == 40
    old, new = first.tokenizer().get_vocab(), run.tokenizer().get_vocab()
    assert old.items() < new.items() and len(new) > 64
    assert torch.allclose(run.logits(["<i> 1 2"], step=0)[..., : len(old)], first.logits(["<i> 1 2"])[..., : len(old)])
    assert not torch.equal(run.model(0).tokens.weight[len(old)], first.model().tokens.weight[len(old)])
    assert run.config["train"]["init"] == f"{first.path}@60" and run.config["model"]["width"] == 32
    assert run.curve("train/learning_rate").values[1] == pytest.approx(run.config["train"]["rate"] / 2)


def test_a_task_of_weight_0_is_tested_on_what_the_ancestor_never_saw_and_is_not_trained(first, tmp_path):
    run = tuned(tmp_path, first.path, {"task": [shout, reverse], "problems.mix.reverse": 0, "problems.seed": 5})
    assert {task for step in range(1, 13) for task in run.seen(step).task} == {"shout"}
    corpus, trained = RunFolder(tmp_path).corpus(), RunFolder(first.path).corpus().trained_forms()
    forms = {
        name: {p.form for p in stored_problems(corpus, name) if p.tags["task"] == "reverse"} for name in corpus.sets
    }
    assert len(forms["test"]) == 8 and forms["test"].isdisjoint(trained)
    assert forms["seen"] and forms["seen"] <= trained <= corpus.trained_forms()
    assert "trained from first@60" in run.report().read_text("utf-8")


def test_a_run_goes_on_and_branches_after_its_ancestor_is_gone(first, tmp_path):
    ancestor = shutil.copytree(first.path, tmp_path / "ancestor")
    whole = tuned(tmp_path / "whole", f"{ancestor}@{first.steps[1]}")
    assert torch.equal(whole.model(0).blocks[0].up.weight, first.model(first.steps[1]).blocks[0].up.weight)
    tuned(tmp_path / "parts", f"{ancestor}@{first.steps[1]}", {"train.stop_at": 4})
    shutil.rmtree(ancestor)
    resumed = folscope.resume(tmp_path / "parts", {"task": shout}, report=False)
    for other in (resumed, whole.branch(3, tmp_path / "branch", report=False)):
        assert all(map(torch.equal, whole.model().parameters(), other.model().parameters()))


@pytest.mark.parametrize(
    "setting",
    [{"model.width": 64}, {"problems.tokenizer": "characters"}, {"model.factory": lstm}, {"model.mixers": "attention"}],
)
def test_a_setting_that_the_ancestor_decides_is_refused(first, setting, tmp_path):
    with pytest.raises(InputError, match="no effect"):
        tuned(tmp_path, first.path, setting)


@pytest.mark.parametrize("setting", [{"grid.model.layers": [1, 2]}, {"vary": "weights"}])
def test_a_sweep_whose_runs_the_ancestor_would_make_alike_is_refused(first, setting, tmp_path):
    with pytest.raises(InputError, match=r"train\.init"):
        folscope.sweep("prover", tmp_path, {"task": shout, "train.init": str(first.path)} | setting)


def test_a_factorys_model_grows_along_its_vocabulary(tmp_path):
    first = tiny_task.run(tmp_path / "first", {"model.factory": lstm})
    with pytest.raises(InputError, match=r"model\.factory=FILE\.py:lstm"):
        tuned(tmp_path / "second", first.path)
    run, known = tuned(tmp_path / "second", first.path, {"model.factory": lstm}), first.tokenizer().get_vocab_size()
    assert torch.allclose(run.logits(["<i> 1"], step=0)[..., :known], first.logits(["<i> 1"])[..., :known], atol=1e-6)


def saved(kind, folder):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=logic_codec(["Cat"], 300).tokenizer)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), intermediate_size=32, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize(
    ("kind", "setting", "cause"), [("bert", {}, "not a causal"), ("llama", {"model.dropout": 0.1}, "no effect")]
)
def test_an_encoder_and_a_dropout_that_the_model_would_ignore_are_refused(kind, setting, cause, tmp_path):
    saved(kind, tmp_path / "model")
    with pytest.raises(InputError, match=cause):
        tuned(tmp_path / "run", tmp_path / "model", setting)


def test_a_tokenizer_that_loses_a_part_of_the_problems_is_refused(tmp_path):
    Tokenizer(BPE({"?": 0, "w": 1}, [], unk_token="?")).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(InputError, match="The tokenizer turns 'w"):
        tiny_task.run(tmp_path / "run", {"task": shout, "problems.tokenizer": str(tmp_path)})


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_run_starts_with_the_logits_of_a_hugging_face_model_and_their_mean_for_new_tokens(kind, tmp_path):
    model, tokenizer = saved(kind, tmp_path / "model")
    run = tuned(tmp_path / "run", tmp_path / "model", {"model.context": 32, "train.steps": 2})
    ids = torch.tensor([[5, 9, 200]])
    logits, theirs = run.model(0)(ids), model(ids).logits
    assert torch.allclose(logits[..., : len(tokenizer)], theirs, atol=1e-4)
    assert torch.allclose(logits[..., len(tokenizer) :], theirs.mean(-1, keepdim=True), atol=1e-4)
    assert run.seen(1).text.str.fullmatch(r"w\d+ w\d+<\|answer\|>w\d+").all()


def test_a_task_in_characters_keeps_its_lines_and_its_judge_gets_its_data(tmp_path):
    def near(problem, answer):
        assert isinstance(problem.data["pair"], tuple)
        return (answer == problem.answer) * (1 if problem.data["pair"][0] % 2 else 0.25)

    @folscope.task(judge=near)
    def stacked(random, split):
        for _ in range(100):
            a, b = random.randrange(50), random.randrange(50)
            yield Example(f"{a}  {b}\n", "o\nk", data={"pair": (a, b)})

    settings = {"task": stacked, "problems.tokenizer": "characters", "train.steps": 30}
    run = tiny_task.run(tmp_path, settings)
    assert run.tokens("1  2") == ["<|endoftext|>", "1", " ", " ", "2"]
    odd = np.mean([problem.data["pair"][0] % 2 for problem in stored_problems(RunFolder(tmp_path).corpus(), "test")])
    assert 0 < run.curve("test/accuracy").last == odd < 1
    assert run.curve("test/reward").last == pytest.approx(odd + (1 - odd) / 4)
    tiny_task.run(tmp_path, settings)
    assert not (tmp_path / "superseded").exists()


@pytest.mark.parametrize(
    ("data", "reward", "cause"), [(object(), 1, "data must be numbers"), (None, 1.5, "reward from 0 to 1")]
)
def test_data_that_cannot_be_stored_and_a_reward_out_of_range_are_refused(data, reward, cause, tmp_path):
    @folscope.task(judge=lambda problem, answer: reward)
    def odd(random, split):
        yield Example(str(random.randrange(99)), "a", data=data)

    with pytest.raises(InputError, match=cause):
        tiny_task.run(tmp_path, {"task": odd})
