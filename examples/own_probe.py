"""Add a probe without editing the package: python own_probe.py RUN

It also runs during training, with --set probes.cheap=loss,own_probe.py:double_negation
"""

import sys

import folscope


def double_negation(subject):
    plain, negated = subject.token_losses(["p ↔ p", "p ↔ ¬¬p"])
    yield folscope.Record("extra_nats", negated.sum() - plain.sum())


if __name__ == "__main__":
    print(folscope.score(sys.argv[1], "runs/double-negation", [double_negation]).metrics()[["step", "value"]])
