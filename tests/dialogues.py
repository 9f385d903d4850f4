"""Stand-ins for a model that answers a judge's prompts."""

from random import Random


def driven(dialogue, model):
    """What a judge returns, once the model has answered each of its prompts."""
    try:
        prompt = next(dialogue)
        while True:
            prompt = dialogue.send(model(prompt))
    except StopIteration as end:
        return end.value


def corrupted(random: Random, answer: str, vocabulary) -> str:
    """With one word changed, dropped, added or moved."""
    while True:
        words = answer.split()
        place, change = random.randrange(len(words)), random.randrange(4)
        word = words.pop(place) if change else random.choice(vocabulary)
        if change != 1:
            new = random.choice(vocabulary) if change == 2 else word
            words.insert(random.randint(0, len(words)) if change == 3 else place, new)
        if words != answer.split():
            return " ".join(words)


def garbage(random: Random, vocabulary) -> str:
    return " ".join(random.choices(vocabulary, k=random.choice([0, 1, 1, 2, 3, 5, 9])))
