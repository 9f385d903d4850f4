"""What runs of the preset prover can prove and conclude, on problems that were used for no tuning.

    python benchmarks/prover.py RUN... [--theorems FILE] [--folio FILE] [--stages N]

Problems whose form a run trained on are left out. With --stages, N further problems are divided among each run's
snapshots, and every `proved` and `refuted` is put to z3.
"""

import argparse
from collections import Counter
from itertools import count, islice
from pathlib import Path
from random import Random

from folscope.data import lookup
from folscope.data.definition import steps_of
from folscope.data.splits import key_of
from folscope.data.tokenizer import Codec
from folscope.inference.answering import GreedyAnswerer, attempts
from folscope.inference.nearest_answer import NearestAnswerer
from folscope.logic import formula as f
from folscope.logic import proving
from folscope.logic.catalogue import catalogue
from folscope.logic.inputs.reader import Read
from folscope.logic.inputs.statement_files import UserStatement, statements_in
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax import spaced
from folscope.logic.tasks import prove
from folscope.model import weights
from folscope.model.backends.choice import fastest_backend
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.run_folder import RunFolder
from folscope.study.corpus.schema import forms

PROBLEMS = 1000
DECIDED = ("proved", "refuted", "ambiguous")  # the model refuted an ambiguous statement as it was given


def share(right):
    return f"{sum(right):,} of {len(right):,} ({sum(right) / max(1, len(right)):.1%})"


def answerer_of(run, problems, step=None):
    backend = fastest_backend(weights.load(run.snapshot(step)))
    references = [step for problem in problems for step in steps_of(problem)]
    return GreedyAnswerer(backend, Codec.load(run.path / TOKENIZER), references)


def fresh(task, seed):
    return (problem for call in count() for problem in task.problems(Random(f"{seed}/{call}"), "test"))


def new_problems(run):
    """Each kind of problem keeps its share, though small ones are the likelier to have been trained on."""
    corpus = run.corpus()
    trained = corpus.trained_forms()
    nearest = NearestAnswerer(next(iter(corpus.stream)), Codec.load(run.path / TOKENIZER))

    def kind(problem):
        tags = problem.tags
        return (
            (tags["connectives"], tags["verdict"], tags["quantifiers"] > 0) if "verdict" in tags else tags.get("rule")
        )

    for task in map(lookup.find, corpus.tasks):
        room, problems = Counter(map(kind, islice(fresh(task, "kinds"), PROBLEMS))), []
        for problem in fresh(task, "benchmark"):
            if room[kind(problem)] and key_of(problem) not in trained:
                trained.add(key_of(problem))
                room[kind(problem)] -= 1
                problems.append(problem)
            if len(problems) == PROBLEMS:
                break
        right = [attempt.outcome.is_right for attempt in attempts(answerer_of(run, problems), problems, task.judge)]
        copied = [attempt.outcome.is_right for attempt in attempts(nearest, problems[::4], task.judge)]
        print(f"  {task.name}, new forms: {share(right)}; the nearest training answer: {share(copied)}")
        if task.name == "prove":
            for label, tag, value in [("valid", "verdict", "valid"), ("propositional", "quantifiers", 0)]:
                within = [problem.tags[tag] == value for problem in problems]
                parts = [
                    [ok for ok, is_in in zip(right, within, strict=True) if is_in == side] for side in (True, False)
                ]
                print(f"    {label}: {share(parts[0])}; the others: {share(parts[1])}")


def larger_problems(run):
    random, trained = Random("benchmark/larger"), run.corpus().trained_forms()
    problems = [prove.problem(random, 11 + number // 2 % 7, False, number % 2 == 0) for number in range(140)]
    problems = [problem for problem in problems if key_of(problem) not in trained]
    made = attempts(answerer_of(run, problems), problems, prove.judge)
    print(f"  prove, 11 to 17 connectives: {share([attempt.outcome.is_right for attempt in made])}")


def named_rules(run):
    rules = catalogue().values()
    held_out = [UserStatement(0, rule.name, Read(form, [])) for rule in rules if rule.held_out for form in rule.forms]
    for (_, name, _), proof in zip(held_out, proving.prove(run, held_out), strict=True):
        verdicts = [link.verdict + " (trained on)" * bool(link.seen) for link in proof.links or [proof]]
        print(f"  {name}: {', '.join(verdicts)}")
    quantified = [
        UserStatement(0, rule.name, Read(statement, []))
        for rule in rules
        for form in rule.forms
        for statement in forms(form)
        if not f.is_propositional(*statement.formulas)
        and all(f.operators(*link.formulas) <= max(prove.TRAINED_SIZES) for link in spaced.links(statement))
    ]
    proofs = proving.prove(run, quantified)
    print(f"  Quantified forms of the named rules: {share([proof.verdict == 'proved' for proof in proofs])}")
    print(f"    new forms alone: {share([proof.verdict == 'proved' for proof in proofs if not proof.seen])}")


def of_file(run, path):
    proofs = proving.prove(run, list(statements_in(path)))
    new = [proof for proof in proofs if not proof.seen]
    print(f"  {path.name}, decided: {share([proof.verdict in DECIDED for proof in proofs])}")
    print(f"    new forms alone: {share([proof.verdict in DECIDED for proof in new])}")
    print(f"    {dict(Counter(proof.verdict if proof.steps else proof.cause[:50] for proof in proofs))}")


def stages(run, number):
    problems, verdicts, disagreements = fresh(lookup.find("prove"), f"stages/{run.name}"), Counter(), 0
    for step in run.snapshots():
        some = list(islice(problems, -(-number // len(run.snapshots()))))
        made = attempts(answerer_of(run, some, step), some, prove.judge)
        for problem, (outcome, _) in zip(some, made, strict=True):
            verdicts[outcome.kind] += 1
            if outcome.is_right:
                disagreements += is_valid_by_z3(prove.statement_of(problem.prompt)) != (outcome.kind == "proved")
        print(f"    step {step:,}: {share([attempt.outcome.is_right for attempt in made])}")
    print(f"  All snapshots: {dict(verdicts)}; z3 disagrees with {disagreements}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--theorems", type=Path)
    parser.add_argument("--folio", type=Path)
    parser.add_argument("--stages", type=int, default=0)
    options = parser.parse_args()
    for run in map(RunFolder, options.runs):
        print(run.name, flush=True)
        new_problems(run)
        if "prove" in run.corpus().tasks:
            larger_problems(run)
            named_rules(run)
            for path in filter(None, [options.theorems, options.folio]):
                of_file(run, path)
            if options.stages:
                stages(run, options.stages)
