"""A run's model on a user's statements: it writes a tableau for each, and a checker follows it step by step.

The model writes every step, greedily, and has one try. This only renames, and splits a chain into its links.
"""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from folscope.errors import InputError
from folscope.logic import branches, proof_text, spaced
from folscope.logic.formula import Statement
from folscope.logic.parser import Malformed
from folscope.logic.printer import show
from folscope.logic.reader import read
from folscope.logic.user_statements import UserStatement
from folscope.model import weights
from folscope.model.backends.choice import fastest_backend
from folscope.probes.answering import GreedyAnswerer, attempts
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.run_folder import RunFolder
from folscope.tasks.definition import Example, Outcome
from folscope.tasks.logic_problems import form_of
from folscope.tasks.splits import form_key
from folscope.text.tokenizer import Codec

_NO_VERDICT = "That says nothing of validity, which `folscope check FILE` decides"
Verdict = Literal["proved", "refuted", "failed", "malformed"]


@dataclass(frozen=True)
class Proof:
    """A model's attempt at a statement. Printed, it is the proof as a numbered tree, with its verdict.

    `steps` has a dict for each step, and in a failed proof the last is the wrong one. `seen` says whether the
    statement's form is in the run's training data, at any step. `cause` says why it failed.
    A chain has a proof for each of its `links`.
    """

    statement: str
    verdict: Verdict
    seen: bool = False
    steps: list[dict[str, Any]] = field(default_factory=list, repr=False)
    counter_example: str = ""
    cause: str = ""
    links: list["Proof"] = field(default_factory=list, repr=False)
    tree: str = field(default="", repr=False)

    def __str__(self) -> str:
        ending = {
            "refuted": f". Counter-example: {self.counter_example}",
            "failed": f": {self.cause}. {_NO_VERDICT}",
            "malformed": f": {self.cause}",
        }
        verdict = (
            self.verdict + ending.get(self.verdict, "") + (" (its form is in the training data)" if self.seen else "")
        )
        if self.links:
            return "\n\n".join([self.statement, *map(str, self.links), f"The chain is {verdict}"])
        return "\n".join(filter(None, [self.statement, self.tree, verdict]))

    def as_json(self) -> dict[str, Any]:
        fields = {"statement": self.statement, "verdict": self.verdict, "seen": self.seen, "steps": self.steps}
        links = [link.as_json() for link in self.links]
        optional = {"counter_example": self.counter_example, "cause": self.cause, "links": links}
        return fields | {name: value for name, value in optional.items() if value}


def typed(text: str) -> UserStatement:
    try:
        return UserStatement(1, text, read(text).statement)
    except Malformed as error:
        raise InputError(f'"{text[:200]}": {error}. Write it like "((p -> q) -> p) -> p".') from None


def prove(run: RunFolder, statements: Sequence[UserStatement], step: int | None = None) -> list[Proof]:
    if "prove" not in run.trained.identity.get("task", ()):
        raise InputError(f"{run.path}: this model was not trained on the task prove. Try: folscope run prover")
    backend = fastest_backend(weights.load(run.snapshot(step)))
    answerer = GreedyAnswerer(backend, Codec.load(run.path / TOKENIZER))
    trained_forms = run.corpus().trained_forms()

    readable = [statement for _, _, statement in statements if isinstance(statement, Statement)]
    links = list(dict.fromkeys(link for statement in readable for link in spaced.links(statement)))
    with backend.thread_pool():
        proofs = _proofs_of_links(answerer, links, trained_forms)
    return [
        _joined(statement, [proofs[link] for link in spaced.links(statement)])
        if isinstance(statement, Statement)
        else Proof(text, "malformed", cause=str(statement))
        for _, text, statement in statements
    ]


def summary(proofs: Sequence[Proof]) -> str:
    """A malformed line counts neither for the model nor against it."""
    attempted = [proof for proof in proofs if proof.verdict != "malformed"]
    new = [proof for proof in attempted if not proof.seen]
    malformed = len(proofs) - len(attempted)
    return f"{_tally(attempted)}. New in form: {_tally(new)}." + f" Malformed lines: {malformed:,}." * bool(malformed)


def _tally(proofs: Sequence[Proof]) -> str:
    verdicts = Counter(proof.verdict for proof in proofs)
    return ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in ("proved", "refuted", "failed"))


def _proofs_of_links(answerer: GreedyAnswerer, links: list[Statement], forms: set[int]) -> dict[Statement, Proof]:
    proofs, renamings = {}, {}
    for link in links:
        try:
            renamings[link] = spaced.Renaming.of(link)
        except spaced.Inexpressible as error:
            proofs[link] = Proof(show(link), "failed", cause=f"the model cannot be given it, as {error}")
    roots = {link: _root(renaming.statement) for link, renaming in renamings.items()}
    tableaux: dict[str, branches.Tableau] = {}

    def judge(problem: Example, answer: str) -> Generator[str, str, Outcome]:
        tableau = tableaux[problem.prompt] = yield from branches.checked(problem.prompt, answer)
        return Outcome(tableau.verdict != "failed", tableau.verdict)

    attempts(answerer, [Example(root, "") for root in dict.fromkeys(roots.values())], judge)
    for link, renaming in renamings.items():
        seen = form_key(form_of(renaming.statement)) in forms
        proofs[link] = _told(show(link), tableaux.get(roots[link]), renaming, seen)
    return proofs


def _root(statement: Statement) -> str:
    return branches.root(map(spaced.write, statement.premises), spaced.write(statement.conclusions[0]))


def _told(text: str, tableau: branches.Tableau | None, renaming: spaced.Renaming, seen: bool) -> Proof:
    if tableau is None:
        return Proof(text, "failed", seen, cause="a branch does not fit in the model's context")
    steps, tree = proof_text.as_dicts(tableau, renaming), proof_text.as_text(tableau, renaming)
    if tableau.verdict == "refuted":
        return Proof(text, "refuted", seen, steps, str(proof_text.counter_example(tableau, renaming)), tree=tree)
    if tableau.verdict == "proved":
        return Proof(text, "proved", seen, steps, tree=tree)
    last = tableau.steps[-1]
    cause = (
        f"it did not end in {len(steps):,} steps"
        if last.is_right
        else f"the model's last step is wrong: {proof_text.fault(last)}"
    )
    return Proof(text, "failed", seen, steps, cause=cause, tree=tree)


def _joined(statement: Statement, links: list[Proof]) -> Proof:
    """One refuted link refutes a chain."""
    if len(links) == 1:
        return replace(links[0], statement=show(statement))
    deciding = min(links, key=lambda link: ["refuted", "failed", "proved"].index(link.verdict))
    cause = deciding.cause and f"in link {links.index(deciding) + 1}, {deciding.cause}"
    steps = [step for link in links for step in link.steps]
    seen = any(link.seen for link in links)
    return Proof(show(statement), deciding.verdict, seen, steps, deciding.counter_example, cause, links)
