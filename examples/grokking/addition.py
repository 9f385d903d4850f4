"""Addition modulo a prime, on which a model memorises long before it generalises (Power et al. 2022)."""

import folscope

PRIME = 47


def addition(random, split):
    """Every sum, for both splits: folscope keeps the test problems out of training."""
    for a in range(PRIME):
        for b in range(PRIME):
            tags = {"wraps": a + b >= PRIME}
            yield folscope.Example(f"{a} {b}", f"{(a + b) % PRIME}", tags=tags)
