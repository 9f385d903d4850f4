"""The source `attempts`: what it trains on, its gradient, and that it resumes, branches and warns."""

import math
from itertools import product
from random import Random

import numpy as np
import pandas as pd
import pytest
import tiny_task
import torch

import folscope
from folscope import Example, InputError
from folscope.data.definition import Outcome
from folscope.experiments.runs.seen import batches_of
from folscope.inference.answering import Attempt
from folscope.inference.sampling import Sample, Turn
from folscope.progress import say_once
from folscope.store.run_folder import RunFolder
from folscope.training import loop, policy_gradient, rounds
from folscope.training.hyperparameters import TrainConfig
from folscope.training.world import World


def guessing(judge, **options):
    """Its teacher answers a or b at random."""

    @folscope.task(judge=judge, **options)
    def guess(random, split):
        for _ in range(100):
            digits = random.choices("0123456789", k=3)
            yield Example(" ".join(digits), random.choice("ab"), tags={"first": int(digits[0])})

    return guess


def wants_a(problem, answer):
    return answer == "a"


def settings(judge=wants_a, first_stage=30, steps=50, **source):
    stages = [{"steps": first_stage, "mix": {"corpus": 1}}, {"mix": {"own": 1}}]
    own = {"kind": "attempts", "every": 5, "problems": 8, "samples": 4, "rate_factor": 1} | source
    schedule = {"train.steps": steps, "train.stages": stages, "train.decay_share": 0}
    return {"task": guessing(judge), "sources.own": own, "probes.cheap_points": 1} | schedule


def share_of_a(run):
    return (run.sample(["1 2 3", "9 9 0"], k=100).answer == "a").mean()


def same_weights(one, other):
    return all(map(torch.equal, one.model().parameters(), other.model().parameters()))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return tiny_task.run(tmp_path_factory.mktemp("attempts"), settings())


def test_expert_iteration_trains_on_accepted_attempts_at_training_problems(trained):
    seen = pd.concat(trained.seen(step) for step in range(31, 51))
    prompts, answers = zip(*(text.split(" <|answer|> ") for text in seen.text), strict=True)
    assert set(seen.source) == {"own"} and set(answers) == {"a"}
    assert set(prompts).isdisjoint(trained.completions().query("set == 'test'").prompt)
    reward = trained.curve("attempts/reward").values
    assert list(reward.index) == [31, 36, 41, 46] and reward.iloc[0] < 0.8 < 0.9 < share_of_a(trained)
    stored = pd.read_parquet(trained.path / "sources/own/00000030.parquet")
    assert reward[31] == np.mean([answers[0] == "a" for answers in stored.answers])
    assert trained.curve("attempts/tokens").values[31] == sum(4 + count for count in stored.wrote)


def test_the_policy_gradient_raises_the_reward_and_a_kl_term_holds_it_back(tmp_path):
    free, held = (
        tiny_task.run(tmp_path / str(kl), settings(objective="policy-gradient", kl=kl, every=2)) for kl in (0, 5)
    )
    assert share_of_a(held) < 0.8 < share_of_a(free)


def test_a_run_that_is_cut_off_within_a_round_resumes_bit_for_bit(trained, tmp_path, monkeypatch):
    def dies_in_the_third(self, name, backend, step, *rest, sample=rounds.Rounds._sample):
        if step == 40:
            raise SystemError
        sample(self, name, backend, step, *rest)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(rounds.Rounds, "_sample", dies_in_the_third)
        tiny_task.run(tmp_path, settings() | {"train.checkpoint_every": 33})
    resumed = tiny_task.run(tmp_path, settings())
    assert same_weights(resumed, trained)
    assert resumed.curve("attempts/entropy").values.equals(trained.curve("attempts/entropy").values)


def test_another_judge_does_not_resume_in_silence(tmp_path):
    tiny_task.run(tmp_path, settings() | {"train.stop_at": 33})
    with pytest.raises(InputError, match="another judge rewarded these attempts"):
        tiny_task.run(tmp_path, settings(lambda problem, answer: answer == "b"))


def test_a_branch_samples_anew_and_attempts_no_problem_that_it_leaves_out(trained, tmp_path):
    branch = trained.branch(37, tmp_path, without="first=0-6", report=False)
    assert sorted(int(path.stem) for path in (tmp_path / "sources/own").iterdir()) == [30, 35, 37, 40, 45]
    assert branch.seen(37).equals(trained.seen(37))
    assert {text[0] for step in range(38, 51) for text in branch.seen(step).text} <= set("789")


@pytest.mark.parametrize(("accepts", "said"), [(False, "no success to learn from"), (True, "only successes")])
@pytest.mark.parametrize("objective", ["expert-iteration", "policy-gradient"])
def test_a_judge_that_accepts_nothing_or_everything_is_told_of(accepts, said, objective, tmp_path, capsys):
    say_once.cache_clear()
    run = tiny_task.run(tmp_path, settings(lambda *_: accepts, steps=33, objective=objective))
    assert said in capsys.readouterr().err
    if not accepts or objective == "policy-gradient":
        assert run.seen(32).empty and run.curve("train/gradient_norm").last == 0


def test_a_tidied_attempt_is_trained_on_only_if_its_judge_accepts_it(tmp_path):
    def tidy(problem, answers):
        return ["b"] if problem.prompt < "5" else ["a a"]

    task = guessing(lambda problem, answer: answer in ("a", "b"), tidy=tidy)
    run = tiny_task.run(tmp_path, settings(steps=35) | {"task": task})
    texts = pd.concat(run.seen(step) for step in range(31, 36)).text
    assert {text[-2:] for text in texts if text < "5"} == {" b"} and not texts.str.endswith("a a").any()
    assert any("tidies each attempt" in note for note in RunFolder(run.path).info.notes)


def test_a_task_whose_problems_cannot_be_drawn_again_is_told_of(tmp_path, capsys):
    unseeded = Random(0)

    def guess(random, split):
        for _ in range(100):
            yield Example(" ".join(unseeded.choices("0123456789", k=3)), random.choice("ab"))

    tiny_task.run(tmp_path / "seeded", settings(steps=31))
    assert "attempts are made only on the rest" not in capsys.readouterr().err
    tiny_task.run(tmp_path / "unseeded", settings(steps=31) | {"task": guess})
    assert "attempts are made only on the rest" in capsys.readouterr().err


def test_a_setting_of_the_other_objective_is_refused(tmp_path):
    with pytest.raises(InputError, match="kl would have no effect"):
        tiny_task.run(tmp_path, settings(kl=0.1))


def test_the_policy_gradient_is_on_average_the_exact_gradient(tmp_path, monkeypatch):
    """Answers are cut after one token, so every pair of attempts can be listed with its probability."""
    given = settings(first_stage=3, steps=4, objective="policy-gradient", samples=2, problems=1) | {"train.batch": 1}
    folder = RunFolder(tiny_task.run(tmp_path, given).path)
    model = folscope.open_run(tmp_path).model()
    folder.code = folder.code.model_copy(update={"task": (given["task"],)})
    batches = batches_of(folder, folder.corpus())
    codec, backend = batches.rounds.codec, loop.first_state(model, TrainConfig()).backend
    prompt = codec.encode([codec.as_prompt("1 2 3")])[0]
    answers = [[word] for word in range(codec.size)]
    reward = {tuple(answer): Random(str(answer)).choice([0, 0.5, 1]) for answer in answers}

    def log_p(answer):
        logits = model(torch.tensor([[codec.start, *prompt]]))[0, -1, : codec.size]
        return logits.log_softmax(-1)[answer[0]]

    def as_sample(answer):
        one = Sample(Example("1 2 3", "", {"task": "guess"}), Random(0), [Turn(prompt, answer)])
        one.attempt = Attempt(Outcome(False, "", reward=reward[tuple(answer)]), [("1 2 3", str(answer))])
        return one

    expected = sum(log_p(answer).exp() * reward[tuple(answer)] for answer in answers)
    exact = torch.cat([part.flatten() for part in torch.autograd.grad(expected, list(model.parameters()))])
    chance = {tuple(answer): math.exp(log_p(answer).item()) for answer in answers}
    mean = torch.zeros_like(exact)
    for pair in product(answers, repeat=2):
        monkeypatch.setattr(rounds, "sample", lambda *_, pair=pair: list(map(as_sample, pair)))
        batches.rounds._sample("own", backend, 3, 0, is_stored=False)
        batch = loop._load(batches, 4, World(torch.device("cpu")))
        loss = loop._Loss(backend, codec.size)(*batch.tensors)
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])
        mean -= chance[tuple(pair[0])] * chance[tuple(pair[1])] * gradient
    # Two attempts, each with half of the other's reward as its baseline, sum to one gradient.
    assert (mean - exact).norm() < 1e-3 * exact.norm()


def test_a_ratio_beyond_the_clip_has_no_gradient_and_the_kl_term_pulls_towards_the_reference():
    def slope(advantage, ratio, reference=0.0, kl=0.0):
        log_p = torch.tensor([math.log(0.1 * ratio)], requires_grad=True)
        policy = torch.tensor([[advantage, math.log(0.1), reference, 0.2, kl]])
        return float(torch.autograd.grad(policy_gradient.summed_loss(log_p, policy), log_p)[0])

    assert [slope(1, 1.3), slope(-1, 0.7)] == [0, 0]
    assert [slope(1, 0.7), slope(-1, 1.3), slope(2, 1.1)] == pytest.approx([-0.7, 1.3, -2.2])
    assert slope(0, 1, math.log(0.2), kl=3) == pytest.approx(3 * (1 - 0.2 / 0.1))


def test_a_problem_is_left_out_for_a_step_that_the_corpus_did_not_keep(tmp_path):
    def two_steps(random, split):
        for _ in range(200):
            prompt, rule = " ".join(random.choices("0123456789", k=4)), random.choice("xy")
            steps = [Example(prompt, rule), Example(rule, rule, {"rule": rule}, weight=0.2)]
            yield Example(prompt, rule, {"number": int(prompt[:3:2])}, steps=steps)

    run = tiny_task.run(tmp_path / "run", settings(first_stage=20, steps=22, problems=40) | {"task": two_steps})
    run.branch(20, tmp_path / "branch", without="rule=x", report=False)
    practice = batches_of(
        folder := RunFolder(tmp_path / "branch", code=run._folder.code), folder.corpus()
    ).rounds.practice
    assert {practice.problems[place].answer for place in practice.allowed(21)} == {"y"}


def test_the_page_says_what_the_attempts_did(trained):
    reward = trained.curve("attempts/reward").values
    page = trained.report().read_text("utf-8")
    assert "and its own attempts" in page and f"goes from {reward.iloc[0]:.2f} to {reward.iloc[-1]:.2f}" in page
