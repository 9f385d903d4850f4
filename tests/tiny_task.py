"""A run of a user's task that takes about a second."""

import folscope

SETTINGS = {"model.layers": 1, "model.width": 16, "model.heads": 2, "model.context": 16, "problems.tests": 8}
SETTINGS |= {"train.steps": 12, "train.warmup": 2, "train.snapshots": 1, "train.batch": 2}
SETTINGS |= {"probes.cheap_points": 3, "probes.first_step": 2}


def reverse(random, split):
    for _ in range(100):
        digits = random.choices("0123456789", k=random.randint(2, 4))
        yield folscope.Example("<i> " + " ".join(digits), " ".join(digits[::-1]), tags={"length": len(digits)})


def run(out, settings=(), **options):
    return folscope.run("concluder", out, {"task": reverse, **SETTINGS, **dict(settings)}, report=False, **options)
