"""Sampling follows the model's probabilities, and pass@k its definition."""

from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_task
import torch
from scipy import stats

import folscope
from folscope import Example, InputError
from folscope.data.definition import exact_match
from folscope.data.tokenizer import logic_codec
from folscope.inference.sampling import pass_at, sample
from folscope.model.backends.backend import HFBackend


def coins(random, split):
    for _ in range(100):
        answer = [random.choices("abc", [5, 3, 1])[0] for _ in range(2)]
        yield Example(f"{random.randrange(9)} {random.randrange(9)}", " ".join(answer), tags={"first": answer[0]})


@pytest.fixture(scope="module", params=["auto", "torch"])
def run(request, tmp_path_factory):
    settings = {"task": coins, "train.steps": 40, "train.batch": 8, "train.backend": request.param}
    return tiny_task.run(tmp_path_factory.mktemp("coins"), settings)


@pytest.mark.parametrize("temperature", [1.0, 1.5])
def test_whole_answers_come_as_often_as_the_model_says(run, temperature):
    words = run.tokenizer().get_vocab()
    answers = [" ".join(pair) for pair in product("abc", repeat=2)]
    logits = run.logits([f"1 2 <|answer|> {answer}" for answer in answers])[:, 3:, : len(words)]
    targets = torch.tensor([[*(words[word] for word in answer.split()), 0] for answer in answers])
    chances = (logits.double() / temperature).softmax(-1).gather(2, targets[..., None]).prod(1)[:, 0].numpy()
    counts = run.sample(["1 2", "3 4 5"], k=2000, temperature=temperature).query("problem == 0").answer.value_counts()
    found = counts.reindex(answers, fill_value=0).to_numpy()
    expected = 2000 * np.append(chances, 1 - chances.sum())
    assert stats.chisquare(np.append(found, 2000 - found.sum()), expected).pvalue > 0.01
    assert stats.chisquare(found).pvalue < 1e-6  # so the test can tell


def test_temperature_0_is_greedy_decoding(run):
    for step in (0, 40):
        stored = run.completions().query(f"step == {step} and set == 'test'")
        sampled = run.sample("test", temperature=0, step=step)
        assert list(sampled.answer) == list(stored.completion) and list(sampled.reward) == list(stored.is_right)


def test_a_seed_decides_the_samples_and_other_problems_change_none(run):
    alone = list(run.sample(["1 2"], k=20, seed=3).answer)
    beside = list(run.sample(["4", "1 2", "1 2"], k=20, seed=3).answer)
    assert beside[20:40] == alone != beside[40:]
    assert list(run.sample(["1 2"], k=20, seed=4).answer) != alone


def test_two_calls_with_one_seed_give_independent_samples_of_two_prompts(run):
    starts = [run.sample([prompt], k=300).answer.str.startswith("a") for prompt in ("1 2", "2 1")]
    assert abs(np.corrcoef(*starts)[0, 1]) < 0.2  # 3.5 standard errors


def test_an_answer_is_not_cut_if_a_hugging_face_model_writes_on_after_it():
    codec = logic_codec(["Cat"], 300)
    (prompt,), (script,) = codec.encode([codec.as_prompt("Cat")]), codec.encode(["yes. So\n" * 20])

    def model(ids, **_):
        next_token = torch.tensor(script[ids.shape[1] - 1 - len(prompt)])
        return SimpleNamespace(logits=99.0 * torch.nn.functional.one_hot(next_token, codec.size).expand(*ids.shape, -1))

    class Scripted(HFBackend):
        context, device = 64, "cpu"

    def first_sentence(text):
        return text.partition(".")[0]

    (one,) = sample(Scripted(model), codec, [Example("Cat", "yes")], exact_match, tidy=first_sentence)
    assert one.attempt.outcome.is_right and one.tokens > 16


def test_a_prompt_without_a_reference_has_no_reward(run):
    sampled = run.sample(["1 2 3", Example("1 2 3", "a a")], k=30)
    assert sampled.reward[:30].isna().all()
    assert list(sampled.reward[30:]) == list(sampled.answer[30:] == "a a")
    with pytest.raises(InputError, match="temperature"):
        run.sample(["1 2"], temperature=-1)


@pytest.mark.parametrize("right", range(7))
def test_the_estimator_is_the_share_of_all_subsets_that_hold_a_right_sample(right):
    for k in range(1, 7):
        assert pass_at(k, 6, right) == pytest.approx(np.mean([min(some) < right for some in combinations(range(6), k)]))


def test_the_probe_agrees_with_brute_force_on_the_same_samples(run):
    run.measure("pass_at_k", steps=[40])
    samples = run.sample("test", k=16, seed=40)
    rewards = samples.reward.to_numpy().reshape(-1, 16)
    for k in (1, 2, 4, 16):
        by_problem = [np.mean([max(some) for some in combinations(row, k)]) for row in rewards]
        assert run.curve(f"test/pass@{k}").last == pytest.approx(np.mean(by_problem))
    assert run.curve("test/sample_length").last == pytest.approx(samples.tokens.mean())
    words, entropies = run.tokenizer().get_vocab_size(), []
    for prompt, answer, tokens in samples[["prompt", "answer", "tokens"]].to_numpy():
        chances = run.logits([f"{prompt} <|answer|> {answer}"])[0, 3 : 3 + tokens, :words].double().softmax(-1)
        entropies += list(stats.entropy(chances, axis=1))
    assert run.curve("test/sample_entropy").last == pytest.approx(np.mean(entropies), abs=1e-4)
    assert (run.metrics().query("metric == 'pass@4'").symbol == "first a").any()


def test_sampling_and_ask_play_every_step_and_a_new_judge_starts_pass_at_k_again(tmp_path):
    def task_with(last):
        def twice(problem, answer):
            return answer == "go" and (yield "again") == last

        @folscope.task(judge=twice)
        def relay(random, split):
            prompt = f"{random.randrange(9)} {random.randrange(9)}"
            steps = [Example(prompt, "go"), Example("again", "stop")]
            return [Example(prompt, "go", steps=steps)]

        return relay

    probes = {"expensive": ["pass_at_k"], "expensive_points": 1}
    run = tiny_task.run(tmp_path, {"task": task_with("stop"), "train.steps": 100, "train.batch": 8, "probes": probes})
    assert run.ask("1 2").conclusion == "go\nstop" and run.sample(["1 2"], k=9).reward.median() == 1
    with pytest.raises(InputError, match="--set task"):
        folscope.open_run(tmp_path).ask("1 2")
    assert run.curve("test/pass@16").last == 1
    assert run.measure("pass_at_k", task=task_with("go")).curve("test/pass@1").last < 0.2
