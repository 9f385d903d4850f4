"""A source and a claim of your own. sweep.toml names them."""

import random

import folscope

WORDS = ["Bird", "Fish", "Cat", "Dog", "Horse", "Cow", "Sheep", "Goat"]


def echoes(rng: random.Random):
    """Texts such as "Cat, Dog, Cow ↔ Cat, Dog, Cow". Training takes as many as it needs."""
    while True:
        words = ", ".join(rng.sample(WORDS, 3))
        yield f"{words} ↔ {words}"


def practice_helps(experiment: folscope.Experiment):
    """Practice at copying lowers the loss on repeated names.

    The effect is the final loss in the main arm less that with practice, paired by seed.
    """
    return experiment.difference(lambda run: -run.curve("validation/loss/later_mention").last, arm="practice")
