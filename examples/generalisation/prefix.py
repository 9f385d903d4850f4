"""The task `prove` in Polish notation: a connective stands before its operands, and there are no brackets."""

from dataclasses import replace

import folscope
from folscope.logic import spaced
from folscope.tasks import prove


def in_prefix(text):
    words, opened = [], []
    for word in text.split():
        if word == "(":
            opened.append(len(words))
            words.append(None)
        elif word in spaced.BINARY and opened:
            words[opened[-1]] = word
        elif word == ")":
            opened.pop()
        else:
            words.append(word)
    return " ".join(words)


def rewritten(example):
    steps = list(map(rewritten, example.steps))
    return replace(example, prompt=in_prefix(example.prompt), answer=in_prefix(example.answer), steps=steps)


def judge(problem, answer):
    """Every step must be the reference's."""
    for step, following in zip(problem.steps, [*problem.steps[1:], None], strict=True):
        if answer != step.answer:
            return False
        if following:
            answer = yield following.prompt
    return True


def ladders(random, tag, rung):
    return map(rewritten, prove.ladders(random, tag, rung))


@folscope.task(judge=judge, ladders=ladders)
def prefix(random, split):
    return map(rewritten, prove.prove(random, split))
