"""A model's attempts at problems. It answers each prompt greedily, and the task's judge decides.

Most answers cost one forward pass: if the most probable token is the reference's at every place, then greedy decoding
would write the reference. Only the other prompts are decoded. The answers are the same either way.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from folscope.data.alignment import Encoded
from folscope.data.definition import Example, Judge, Outcome
from folscope.data.tokenizer import Codec
from folscope.inference.decoding import complete, limit_of
from folscope.inference.scoring import Scorer
from folscope.model.backends.backend import Backend, HFBackend

TOO_LONG = Outcome(False, "too long")  # the problem does not fit in the context, or the answer never ends
_MOST_TURNS = 10_000  # after which a judge that still asks on is taken never to stop
# From the prompts of some attempts, by their numbers, to the answers of at least one. None is for one that is too long.
Reply = Callable[[Mapping[int, str]], Mapping[int, str | None]]


class Attempt(NamedTuple):
    """A judged try at a problem."""

    outcome: Outcome
    turns: list[tuple[str, str]]  # each prompt, with the answer to it


class Answerer(Protocol):
    """Anything that answers prompts: a model, or a baseline."""

    def answers(self, prompts: Sequence[str]) -> Mapping[str, str | None]:
        """Answer a non-empty subset of `prompts`. Call again for the rest. None is for one that is too long."""


def attempts(answerer: Answerer, problems: Sequence[Example], judge: Judge) -> list[Attempt]:
    """Play each problem against the judge, with an answerer that always gives a prompt the same answer."""
    known: dict[str, str | None] = {}

    def reply(asking: Mapping[int, str]) -> dict[int, str | None]:
        if known.keys().isdisjoint(asking.values()):
            known.update(answerer.answers(list(dict.fromkeys(asking.values()))))
        return {number: known[prompt] for number, prompt in asking.items() if prompt in known}

    return play(problems, judge, reply)


def play(problems: Sequence[Example], judge: Judge, reply: Reply) -> list[Attempt]:
    """Play each problem against the judge. All go on together, so that a model reads their prompts in batches."""
    dialogues = [dialogue_of(problem, judge) for problem in problems]
    asking = {number: next(dialogue) for number, dialogue in enumerate(dialogues)}
    turns: list[list[tuple[str, str]]] = [[] for _ in problems]
    outcomes = [TOO_LONG] * len(problems)
    while asking:
        for number, answer in reply(asking).items():
            prompt = asking.pop(number)
            if answer is None or len(turns[number]) == _MOST_TURNS:
                continue
            turns[number].append((prompt, answer))
            try:
                asking[number] = dialogues[number].send(answer)
            except StopIteration as ended:
                outcomes[number] = ended.value
    return list(map(Attempt, outcomes, turns))


def replayed(problem: Example, judge: Judge, answers: Sequence[str]) -> Attempt | None:
    """Judge answers that were given before. Return None if the judge asks for more of them, or for fewer."""
    dialogue = dialogue_of(problem, judge)
    prompts = [next(dialogue)]
    for answer in answers:
        try:
            prompts.append(dialogue.send(answer))
        except StopIteration as ended:
            return (
                Attempt(ended.value, list(zip(prompts, answers, strict=False)))
                if len(prompts) == len(answers)
                else None
            )
    return None


def dialogue_of(problem: Example, judge: Judge) -> Generator[str, str, Outcome]:
    """Yield a problem's prompts, take the answer to each, and return the judge's outcome."""
    ruling = judge(problem, (yield problem.prompt))
    if isinstance(ruling, Generator):
        ruling = yield from ruling
    if isinstance(ruling, Outcome):
        return ruling
    reward = None if isinstance(ruling, bool | np.bool_) else float(ruling)
    return Outcome(bool(ruling == 1), {0: "wrong", 1: "right"}.get(ruling, "partly right"), reward=reward)  # type: ignore[call-overload]


class TeacherForced(NamedTuple):
    """A reference answer with its end-of-text, and what the model would write at each of its positions."""

    tokens: np.ndarray
    most_probable: np.ndarray  # at each place, given the reference's tokens before it

    @property
    def is_greedy(self) -> np.ndarray:
        return np.asarray(self.tokens == self.most_probable)

    @property
    def greedy_start(self) -> list[int]:
        """What greedy decoding writes, as far as the first token that departs from the reference."""
        departures = np.flatnonzero(~self.is_greedy)
        return list(self.most_probable[: departures[0] + 1 if len(departures) else None].tolist())


class GreedyAnswerer:
    """Answers by greedy decoding. `references` has some expected answers, and `cut` gets unended prompts.

    A model of `transformers` writes on within its line, and `tidy` cuts that down to its answer.
    """

    def __init__(
        self,
        backend: Backend,
        codec: Codec,
        references: Iterable[Example] = (),
        tidy: Callable[[str], str] = str,
    ) -> None:
        self.backend = backend
        self.codec = codec
        self.references = {example.prompt: example.answer for example in references}
        self.writes_on = isinstance(backend, HFBackend)
        self.tidy = tidy if self.writes_on else str
        self.cut: set[str] = set()
        self._forced: dict[str, TeacherForced | None] = {}
        self._answers: dict[str, str | None] = {}

    def answers(self, prompts: Sequence[str]) -> dict[str, str | None]:
        """Answer what needs no decoding, if anything does, so that decoding comes in few, large batches."""
        if not self.writes_on:
            with_reference = [prompt for prompt in prompts if prompt in self.references]
            for prompt, forced in zip(with_reference, self.teacher_forced(with_reference), strict=True):
                if forced and forced.is_greedy.all():
                    self._answers[prompt] = self.references[prompt]
        if not any(prompt in self._answers for prompt in prompts):
            self._decode(prompts)
        return {prompt: self._answers[prompt] for prompt in prompts if prompt in self._answers}

    def teacher_forced(self, prompts: Sequence[str]) -> list[TeacherForced | None]:
        """Read each prompt's reference. None is for one that is too long, or that retokenizes its prompt."""
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._forced]
        self._forced |= dict.fromkeys(new)
        questions = [self.codec.as_prompt(prompt) for prompt in new]
        wholes = [
            f"{question.rstrip()} {self.references[prompt]}" for question, prompt in zip(questions, new, strict=True)
        ]
        fitting = {
            prompt: ([*whole, self.codec.end], len(start))
            for prompt, start, whole in zip(new, self.codec.encode(questions), self.codec.encode(wholes), strict=True)
            if whole[: len(start)] == start and len(whole) < self.backend.context
        }
        if fitting:
            ids = np.concatenate([tokens for tokens, _ in fitting.values()])
            bounds = np.cumsum([0, *(len(tokens) for tokens, _ in fitting.values())])
            scored = np.concatenate([np.arange(len(tokens)) >= start for tokens, start in fitting.values()])
            scorer = Scorer(Encoded(ids, np.zeros((len(ids), 2), int), bounds), self.codec.start, self.backend, scored)
            chosen = scorer.read(self.backend, lambda log_p: log_p.argmax(1, keepdim=True).float())[:, 1].astype(int)
            cuts = np.cumsum([len(tokens) - start for tokens, start in fitting.values()])[:-1]
            parts = map(TeacherForced, np.split(ids[scored], cuts), np.split(chosen, cuts))
            self._forced |= zip(fitting, parts, strict=True)
        return [self._forced[prompt] for prompt in prompts]

    def _decode(self, prompts: Sequence[str]) -> None:
        context = self.backend.context
        ids = dict(zip(prompts, self.codec.encode([self.codec.as_prompt(prompt) for prompt in prompts]), strict=True))
        references = self.codec.encode([self.references.get(prompt, "") for prompt in prompts])
        limits = {}
        for prompt, reference in zip(prompts, references, strict=True):
            usual = len(reference) or (len(ids[prompt]) // 2 if self.writes_on else 0)  # such a model may never stop
            if limit_of(len(ids[prompt]), len(reference), self.backend):
                limits[prompt] = limit_of(len(ids[prompt]), usual, self.backend) or context
        self._answers |= dict.fromkeys(prompts)
        written = {prompt: ids[prompt] + self._known_start(prompt) for prompt in limits}
        unended = [prompt for prompt, tokens in written.items() if not tokens or tokens[-1] not in self.codec.ends]
        starts, stops = [written[prompt] for prompt in unended], [limits[prompt] for prompt in unended]
        written |= zip(unended, complete(self.backend, starts, stops, self.codec), strict=True)
        texts = self.codec.decode(tokens[len(ids[prompt]) :] for prompt, tokens in written.items())
        for (prompt, tokens), text in zip(written.items(), texts, strict=True):
            answer = self.tidy(self.codec.as_answer(text) if "\n" in text else text)
            self._answers[prompt] = answer.strip()
            if len(tokens) >= limits[prompt] and answer.strip() == text.strip():
                self.cut.add(prompt)

    def _known_start(self, prompt: str) -> list[int]:
        forced = self._forced.get(prompt)
        return forced.greedy_start if forced else []
