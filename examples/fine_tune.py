"""Teach the prover to reverse lists, and watch it forget how to prove. First: folscope run prover --out runs/prover"""

import folscope

NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]  # all new to the prover


def reverse(random, split):
    for _ in range(1000):
        words = random.choices(NUMBERS, k=random.randint(2, 6))
        yield folscope.Example(" ".join(words), " ".join(words[::-1]))


settings = {
    "train.init": "runs/prover",
    "task": [reverse, "prove"],
    "problems": {"mix": {"prove": 0}, "tests": 60, "ladders": None},  # so proofs are tested, and not trained on
    "train": {"steps": 150, "warmup": 20},
    "probes": {"cheap": ["accuracy"], "cheap_points": 12, "first_step": 2, "expensive": []},
}
run = folscope.run("prover", "runs/fine-tuned", settings)
curves = ["test/accuracy/task prove", "test/accuracy/task reverse"]
figure = run.plot(curves, labels=["proving (old)", "reversing (new)"], y_label="test accuracy", marks=False)
figure.savefig("runs/fine-tuned/forgetting.svg")
