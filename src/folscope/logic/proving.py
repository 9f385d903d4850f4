"""A run's model on a user's statements: it writes a tableau for each, and a checker follows it step by step.

The model writes every step. Its first try is greedy, and any further ones are sampled. This only renames, and splits a
chain into its links.
"""

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from folscope.data.definition import Example
from folscope.data.splits import form_key
from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.inference.answering import GreedyAnswerer
from folscope.inference.sampling import sample
from folscope.logic.asking import play
from folscope.logic.calculi import branches, proof_text
from folscope.logic.calculi.pruning import pruned
from folscope.logic.calculi.tableau import FIXED, alphabet_of
from folscope.logic.formula import Statement
from folscope.logic.inputs.doubts import unrefuted_reading
from folscope.logic.inputs.reader import Read, is_english, read
from folscope.logic.inputs.statement_files import UserStatement
from folscope.logic.solvers.prover import SECONDS
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed
from folscope.logic.syntax.printer import show
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.tasks.problems import form_of
from folscope.model import weights
from folscope.model.backends.choice import fastest_backend
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.run_folder import RunFolder

_MOST_TRIES, _TRIES_AT_ONCE = 100_000, 16
_DECIDED = ("proved", "refuted", "ambiguous")
_NO_VERDICT = "That says nothing of validity, which `folscope check FILE` decides"
Verdict = Literal["proved", "refuted", "ambiguous", "failed", "unsupported", "malformed"]


@dataclass(frozen=True)
class Proof:
    """A model's attempt at a statement. Printed, it is the proof as a numbered tree, with its verdict.

    `steps` has a dict for each step that the model wrote, and in a failed proof the last is the wrong one. The tree
    leaves out `unused_steps` of them. `seen` says whether the statement's form is in the run's training data, at any
    step. `cause` says why there is no verdict, and `notes` how the statement was read. A chain has a proof for each of
    its `links`. `tries` is the number of the try that succeeded, or of all that failed, which are shown by the first.
    """

    statement: str
    verdict: Verdict
    seen: bool = False
    steps: list[dict[str, Any]] = field(default_factory=list, repr=False)
    counter_example: str = ""
    cause: str = ""
    links: list["Proof"] = field(default_factory=list, repr=False)
    tree: str = field(default="", repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    tries: int = 1
    unused_steps: int = 0

    def __str__(self) -> str:
        ending = {
            "refuted": f". Counter-example: {self.counter_example}",
            "ambiguous": f": {self.cause}",
            "failed": f": {self.cause}. {_NO_VERDICT}",
            "unsupported": f": {self.cause}. {_NO_VERDICT}",
            "malformed": f": {self.cause}",
        }
        verdict = self.verdict + ending.get(self.verdict, "")
        if self.tries > 1:
            verdict += (
                f" (in each of {self.tries:,} tries)" if self.verdict == "failed" else f" (on try {self.tries:,})"
            )
        if self.unused_steps:
            verdict += f" (not shown: {self.unused_steps:,} of {len(self.steps):,} steps, which no closing uses)"
        if self.seen:
            verdict += " (its form is in the training data)"
        if self.notes:
            verdict += f" (note: {'; '.join(self.notes)})"
        if self.links:
            return "\n\n".join([self.statement, *map(str, self.links), f"The chain is {verdict}"])
        return "\n".join(filter(None, [self.statement, self.tree, verdict]))

    def as_json(self) -> dict[str, Any]:
        fields = {"statement": self.statement, "verdict": self.verdict, "seen": self.seen, "steps": self.steps}
        fields |= {"tries": self.tries, "unused_steps": self.unused_steps}
        links = [link.as_json() for link in self.links]
        optional = {"counter_example": self.counter_example, "cause": self.cause, "links": links, "notes": self.notes}
        return fields | {name: value for name, value in optional.items() if value}


class _Tried(NamedTuple):
    tableau: branches.Tableau | None  # None if it outgrew the context
    tries: int


def typed(text: str) -> UserStatement:
    """Read one statement that a user typed, or refuse it with an example."""
    try:
        return UserStatement(1, text, read(text))
    except Malformed as error:
        example = "" if is_english(text) else ' Write it like "((p -> q) -> p) -> p".'  # English has its own hints
        raise InputError(f'"{text[:200]}": {error}.{example}') from None


def prove(
    run: RunFolder,
    statements: Sequence[UserStatement],
    step: int | None = None,
    tries: int = 1,
    all_steps: bool = False,
) -> list[Proof]:
    """Have a run's model attempt each statement. Return a proof for each, whether it succeeded or not."""
    if not (isinstance(tries, int) and 1 <= tries <= _MOST_TRIES):
        raise InputError(f"tries: give a whole number from 1 to {_MOST_TRIES:,}, not {tries!r}.")
    if "prove" not in run.trained.identity.get("task", ()):
        raise InputError(f"{run.path}: this model was not trained on the task prove. Try: folscope run prover")
    prover = _Prover(run, step, all_steps)
    prover.attempt([reading.statement for _, _, reading in statements if isinstance(reading, Read)], tries)
    return [
        _with_doubts(prover.of_chain(reading.statement), reading)
        if isinstance(reading, Read)
        else Proof(text, "malformed", cause=str(reading))
        for _, text, reading in statements
    ]


def summary(proofs: Sequence[Proof]) -> str:
    """Count the verdicts, in all and for new forms. A malformed line counts neither for the model nor against it."""
    attempted = [proof for proof in proofs if proof.verdict != "malformed"]
    new = [proof for proof in attempted if not proof.seen]
    text = f"{_tally(attempted)}. New in form: {_tally(new)}."
    if later := sum(proof.tries > 1 and proof.verdict in _DECIDED for proof in attempted):
        text += f" Decided by a later try than the first: {later:,}."
    if malformed := len(proofs) - len(attempted):
        text += f" Malformed lines: {malformed:,}."
    return text


def _tally(proofs: Sequence[Proof]) -> str:
    counts = Counter({"proved": 0, "refuted": 0, "failed": 0})
    counts.update(proof.verdict for proof in proofs)
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())


class _Prover:
    """A snapshot, with the names and the order of listing of the teacher that it learned from."""

    def __init__(self, run: RunFolder, step: int | None, shows_all_steps: bool) -> None:
        self.backend = fastest_backend(weights.load(run.snapshot(step), run.code.model))
        self.codec = Codec.load(run.path / TOKENIZER)
        self.teacher = run.trained.identity["problems"].get("options", {}).get("prove/teacher", FIXED)
        self.trained_forms = run.corpus().trained_forms()
        self.shows_all_steps = shows_all_steps
        self.checker = partial(branches.checked, is_fixed=self.teacher == FIXED)
        self.tried: dict[str, _Tried] = {}  # by first branch

    def attempt(self, statements: Sequence[Statement], tries: int) -> None:
        """Write a tableau for each link that the model can be given."""
        roots = []
        for statement in statements:
            with suppress(spaced.Inexpressible):
                for link in spaced.links(statement):
                    with suppress(spaced.Inexpressible):
                        roots.append(self._given(link)[1])
        with self.backend.thread_pool():
            greedy = play(GreedyAnswerer(self.backend, self.codec), roots, self.checker)
            self.tried = {root: self._first_to_decide(root, greedy.get(root), tries) for root in dict.fromkeys(roots)}

    def _given(self, link: Statement) -> tuple[Renaming, str]:
        """Return a statement's renaming and its first branch, or raise `Inexpressible`."""
        try:
            renaming = Renaming.of(link, alphabet_of(self.teacher))
        except spaced.Inexpressible as error:
            Renaming.of(link, spaced.WHOLE)
            raise spaced.Inexpressible(f"{error}. The preset prover-fol trains one that can") from None
        *premises, conclusion = map(spaced.write, renaming.statement.formulas)
        root = branches.root(premises, conclusion, self.teacher == FIXED)
        if unknown := set(root.split()).difference(self.codec.words):
            raise spaced.Inexpressible(f'it needs the word "{min(unknown)}", which no training problem had')
        if root.count(" ") >= self.backend.context - 2:
            raise spaced.Inexpressible(f"it does not fit in a context of {self.backend.context:,} tokens")
        return renaming, root

    def _first_to_decide(self, root: str, greedy: branches.Tableau | None, tries: int) -> _Tried:
        """Sample tableaux until one ends in a verdict. If none does, the greedy one stands for all."""
        tableaux = {1: greedy} if greedy else {}

        def keep_result(problem: Example, answer: str) -> Generator[str, str, bool]:
            tableaux[problem.data] = yield from self.checker(root, answer)
            return True

        tried = 1
        while not (decided := [n for n, one in tableaux.items() if one.verdict != "failed"]) and tried < tries:
            further = [Example(root, "", data=n) for n in range(tried + 1, min(tried + _TRIES_AT_ONCE, tries) + 1)]
            sample(self.backend, self.codec, further, keep_result, seed=tried)
            tried += len(further)
        return _Tried(tableaux[min(decided)], min(decided)) if decided else _Tried(greedy, tries)

    def of_chain(self, statement: Statement) -> Proof:
        """Join the proofs of a statement's links. One refuted link refutes a chain."""
        try:
            links = list(map(self._of_link, spaced.links(statement)))
        except spaced.Inexpressible as error:
            return _unsupported(statement, error)
        proofs = [proof for proof, _ in links]
        if len(proofs) == 1:
            return replace(proofs[0], statement=show(statement))
        ranks = ["refuted", "unsupported", "failed", "proved"]
        deciding, world = min(links, key=lambda link: ranks.index(link[0].verdict))
        where = f"in link {proofs.index(deciding) + 1}"
        cause = f"{where}, {deciding.cause}" if deciding.cause else ""
        counter_example = f"{where}, {world.extended_to(statement)}" if world else ""
        steps = [step for proof in proofs for step in proof.steps]
        seen = any(proof.seen for proof in proofs)
        tries = max(proof.tries for proof in proofs) if deciding.verdict == "proved" else deciding.tries
        return Proof(show(statement), deciding.verdict, seen, steps, counter_example, cause, proofs, tries=tries)

    def _of_link(self, link: Statement) -> tuple[Proof, proof_text.CounterExample | None]:
        try:
            renaming, root = self._given(link)
        except spaced.Inexpressible as error:
            return _unsupported(link, error), None
        tableau, tries = self.tried[root]
        seen = form_key(form_of(renaming.statement)) in self.trained_forms
        if tableau is None:
            return Proof(show(link), "failed", seen, cause="a branch outgrew the model's context", tries=tries), None
        is_pruned = tableau.verdict == "proved" and not self.shows_all_steps
        shown = tableau._replace(steps=pruned(tableau.steps)) if is_pruned else tableau
        world = proof_text.counter_example(tableau, renaming) if tableau.world else None
        return Proof(
            show(link),
            tableau.verdict,
            seen,
            proof_text.as_dicts(tableau, renaming),
            counter_example=str(world or ""),
            cause=proof_text.fault(tableau, renaming, self.teacher) if tableau.verdict == "failed" else "",
            tree=proof_text.as_text(shown, renaming),
            tries=tries,
            unused_steps=len(tableau.steps) - len(shown.steps),
        ), world


def _unsupported(statement: Statement, error: spaced.Inexpressible) -> Proof:
    return Proof(show(statement), "unsupported", cause=f"the model cannot be given it, as {error}")


def _with_doubts(proof: Proof, reading: Read) -> Proof:
    """Add the reader's notes. A refuted statement is ambiguous if the solver does not refute some other reading."""
    proof = replace(proof, notes=reading.notes)
    if proof.verdict != "refuted" or reading.source is None:
        return proof
    if (rival := unrefuted_reading(reading.source, SECONDS)) is None:
        return proof
    by_solver = f"the solver's verdict is {rival.verdict} for {rival.read_as}"
    cause = f"the model refutes it as {proof.statement}, but {by_solver}, if {rival.conventions}"
    return replace(proof, verdict="ambiguous", cause=cause)
