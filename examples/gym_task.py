"""Train on a task of reasoning-gym, judged by its own verifier: python gym_task.py spell_backward

This needs `pip install reasoning-gym`, and a task that has reference answers. Raise model.context for long questions.
"""

import sys
from functools import lru_cache

import reasoning_gym

import folscope

NAME, SIZE = sys.argv[1], 1000
dataset = lru_cache(8)(lambda seed: reasoning_gym.create_dataset(NAME, seed=seed, size=SIZE))


def verifier(problem, answer):
    seed, index = problem.data
    return dataset(seed).score_answer(answer, dataset(seed)[index])


@folscope.task(judge=verifier)
def gym(random, split):
    seed = random.randrange(2**31)
    for index in range(SIZE):
        entry = dataset(seed)[index]
        yield folscope.Example(entry["question"], entry["answer"], data=(seed, index))


settings = {"task": gym, "problems.tokenizer": "characters", "train.steps": 500}
run = folscope.run("prover", f"runs/{NAME}", settings)
run.plot("test/accuracy", "test/reward").savefig(f"runs/{NAME}/reward.png")
