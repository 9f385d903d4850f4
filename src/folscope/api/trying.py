"""A page's "Try it": the questions that a run's model takes, and its checked answer to one."""

from pathlib import Path

from folscope.report.transcripts import Attempt, around_wrong_step
from folscope.store import contents
from folscope.store.files import read_table
from folscope.store.run_folder import RunFolder
from folscope.store.run_info import Trained

_EXAMPLES = {
    "prove": ("prove", "((p -> q) -> p) -> p"),
    "simplify": ("ask", "~~(p & p) <->"),
    "conclude": ("ask", "p -> q, ~q |="),
    "corpus": ("ask", "Cat(tom) -> Pet(tom), Cat(tom) |="),
}


def examples_for(run: RunFolder) -> dict[str, str]:
    """Return an example for each of the commands `prove` and `ask` that a run's snapshots can answer."""
    if not isinstance(run.info, Trained) or not run.snapshots():
        return {}
    tasks = ["corpus"] if "corpus" in run.info.identity else run.info.identity.get("task", ())
    if examples := dict(example for task, example in _EXAMPLES.items() if task in tasks):
        return examples
    stored = contents.by_step(run.path, "completions/test")
    prompts = read_table(stored[-1])["prompt"].to_pylist() if stored else []
    return {"ask": min(prompts, key=len, default="PROMPT")}


def answer(path: Path, command: str, text: str, step: int | None) -> Attempt:
    """Answer as `folscope prove` or `folscope ask` does."""
    from folscope.api.results import Run
    from folscope.logic.asking import UNJUDGED

    if command == "prove":
        proof = Run(path).prove(text, step)
        is_right = {"proved": True, "refuted": True, "failed": False}.get(proof.verdict)
        return Attempt(is_right, proof.verdict, "", around_wrong_step(str(proof)))
    found = Run(path).ask(text, step)
    if found.verdict == UNJUDGED:
        note = "This answer is not checked: ask has no judge for this task."
        return Attempt(None, found.verdict, found.prompt, [found.conclusion, "", ""], notes=[note])
    is_right = {"valid": True, "invalid": False, "malformed": False}.get(found.verdict)
    pieces = ["", found.conclusion, ""] if is_right is False else [found.conclusion, "", ""]
    notes = [f"Counter-example: {found.counter_example}"] if found.counter_example else []
    return Attempt(is_right, ", ".join(dict.fromkeys([found.verdict, found.kind])), found.prompt, pieces, notes=notes)
