"""What the built-in tasks tell a page: the names of a step's parts, and how to show a stored attempt."""

from collections.abc import Mapping
from typing import Any

from folscope.logic.calculi import branches, proof_text
from folscope.logic.calculi.tableau import FIXED, TEACHERS
from folscope.logic.catalogue import catalogue
from folscope.logic.formula import Atom
from folscope.logic.syntax import spaced
from folscope.logic.syntax.printer import show
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.tasks.prove import statement_of
from folscope.report.chapters import RuleName
from folscope.report.transcripts import Presentation, Transcript, as_written


def _as_tree(row: Mapping[str, Any]) -> Transcript:
    """Replay stored answers through the checker, and draw their tableau. An unfinished one is shown as written."""
    teacher = row["teacher"] if row.get("teacher") in TEACHERS else FIXED
    tableau = branches.replayed(row["prompt"], row["completion"].split("\n"), is_fixed=teacher == FIXED)
    if tableau is None:
        return as_written(row)
    statement, words = statement_of(row["prompt"]), spaced.WHOLE.words
    names = Renaming(statement, statement, {word: Atom(word) for word in words}, {word: word for word in words})
    notes = [f"Counter-example: {proof_text.counter_example(tableau, names)}"] if tableau.verdict == "refuted" else []
    if tableau.verdict == "failed":
        notes.append(f"It failed, as {proof_text.fault(tableau, names, teacher)}.")
    return show(names.statement), f"\n{proof_text.as_text(tableau, names)}", notes


def rule_names() -> dict[str, RuleName]:
    """Return the title and the forms of each rule in the catalogue."""
    return {code: RuleName(rule.title, "; ".join(map(show, rule.forms))) for code, rule in catalogue().items()}


STATEMENTS = Presentation(rules=rule_names)
PROVE = Presentation(
    ["starting a step, mostly with the main connective", "finishing a step, mostly by copying the operands"],
    _as_tree,
    "A proof is a tableau: T and F say that a formula is true or false, and the checker adds each line's rule and "
    "source. The statement is proved if every branch is closed, and refuted if one is open.",
    rule_names,
    "The task is to prove a statement of logic, or find a counter-example, one checked step at a time.",
)
CONCLUDE = Presentation(
    key="In conclude, only what follows ∴ is judged. Before it, =, ≠ and · mark the parts of premises that recur, "
    "are opposed, or stand alone.",
    rules=rule_names,
    asks="The task is to draw a conclusion from some premises, by one rule of inference.",
)
SIMPLIFY = Presentation(
    ["choosing the rule", "writing its result"],
    rules=rule_names,
    asks="The task is to simplify an expression, one named rule at a time.",
)
