"""What the built-in tasks tell a page: the names of a step's parts, and how to show a stored attempt."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from folscope.logic import branches, proof_text, spaced
from folscope.logic.formula import Atom
from folscope.logic.printer import show
from folscope.logic.tasks.prove import statement_of

Transcript = tuple[str, str, list[str]]  # the prompt, the answer, and notes


def _as_written(row: Mapping[str, Any]) -> Transcript:
    notes = [] if row["completion"] == row["reference"] or not row["reference"] else [f"Reference: {row['reference']}"]
    if row.get("counter_example"):
        notes.append(f"Counter-example: {row['counter_example']}")
    return row["prompt"], row["completion"], notes


def _as_tree(row: Mapping[str, Any]) -> Transcript:
    """The checker goes through the stored answers again. They do not end a tableau that outgrew the context."""
    first, *later = row["completion"].split("\n")
    checker = branches.checked(row["prompt"], first)
    try:
        next(checker)
        for answer in later:
            checker.send(answer)
        return _as_written(row)
    except StopIteration as ended:
        tableau: branches.Tableau = ended.value
    terms = {word: word for word in spaced.CONSTANTS + spaced.VARIABLES}
    names = spaced.Renaming(statement_of(row["prompt"]), {letter: Atom(letter) for letter in spaced.LETTERS}, terms)
    notes = [f"Counter-example: {proof_text.counter_example(tableau, names)}"] if tableau.verdict == "refuted" else []
    return show(names.statement), f"\n{proof_text.as_text(tableau, names)}", notes


class Presentation(NamedTuple):
    """`step_parts` says what a step's first word does, and what its later words do. `key` explains a transcript."""

    step_parts: Sequence[str] = ()
    transcript: Callable[[Mapping[str, Any]], Transcript] = _as_written
    key: str = ""


PRESENTATIONS = {
    "prove": Presentation(
        ["finding the main connective", "copying the operands, with their signs"],
        _as_tree,
        "A proof is a tableau: T and F say that a formula is true or false, and the checker adds each line's rule and "
        "source. The statement is proved if every branch is closed, and refuted if one is open.",
    ),
    "conclude": Presentation(
        key="In conclude, only what follows ∴ is judged. Before it, =, ≠ and · mark the parts of premises that recur, "
        "are opposed, or stand alone."
    ),
    "simplify": Presentation(["choosing the rule", "writing its result"]),
}


def transcript(row: Mapping[str, Any], tasks: Sequence[str]) -> Transcript:
    """`tasks` are the run's built-in ones, since a user's may have the same name."""
    presentation = PRESENTATIONS.get(row["task"]) if row.get("task") in tasks else None
    return (presentation or Presentation()).transcript(row)
