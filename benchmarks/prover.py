"""What provers decide, on problems that were used for no tuning, beside their teacher and the prover E.

    python benchmarks/prover.py RUN... [--reach] [--kinds N] [--unfiltered N] [--files FILE...] [--tries N] [--stages N]

`--reach` draws 100 new problems with 24, 48 and 96 connectives, and 200 small ones with quantifiers. `--kinds` draws
N of each kind, half of them valid, that the choosing teacher decides, and `--unfiltered` N of each as they come.
`--files` also tries the study's held-out rules.

With `--stages`, N further problems are divided among each run's snapshots, and every
`proved` and `refuted` is put to z3. Problems whose form a run trained on are left out, except in files.
"""

import argparse
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from itertools import count, islice, repeat
from pathlib import Path
from random import Random

from folscope.data.definition import Example
from folscope.data.splits import form_key, key_of
from folscope.data.tokenizer import Codec
from folscope.inference.answering import GreedyAnswerer, attempts
from folscope.logic import formula as f
from folscope.logic import proving
from folscope.logic.calculi import branches, tableau
from folscope.logic.catalogue import catalogue
from folscope.logic.inputs.reader import Read
from folscope.logic.inputs.statement_files import UserStatement, statements_in
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax import spaced
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.tasks import prove
from folscope.logic.tasks.problems import form_of
from folscope.logic.tasks.prove_shapes import KINDS, shaped_statement
from folscope.model import weights
from folscope.model.backends.choice import fastest_backend
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.run_folder import RunFolder

DECIDED = ("proved", "refuted", "ambiguous")  # the model refuted an ambiguous statement as it was given
MOST_STEPS = 200  # on a problem of one of the kinds. The teacher has 100 for those that it is said to decide
IN_TPTP = {f.AND: "&", f.OR: "|", f.IMPLIES: "=>", f.IFF: "<=>", f.XNOR: "<=>", f.XOR: "<~>"}


def share(right):
    return f"{sum(right):,} of {len(right):,} ({sum(right) / max(1, len(right)):.1%})"


def teacher_of(run):
    return run.trained.identity["problems"].get("options", {}).get("prove/teacher", tableau.FIXED)


def outcomes(run, problems, step=None):
    backend = fastest_backend(weights.load(run.snapshot(step)))
    references = [step for problem in problems for step in problem.steps]
    answerer = GreedyAnswerer(backend, Codec.load(run.path / TOKENIZER), references)
    return [attempt.outcome for attempt in attempts(answerer, problems, prove.judge)]


def trained_forms(runs):
    return set().union(*(run.corpus().trained_forms() for run in runs))


def new(runs, problems, number):
    """Take so many valid and invalid problems, which come in turn, of distinct forms that no run trained on."""
    taken, halves = trained_forms(runs), ([], [])
    for place, problem in enumerate(problems):
        if key_of(problem) not in taken and len(halves[place % 2]) < number // 2:
            taken.add(key_of(problem))
            halves[place % 2].append(problem)
        if min(map(len, halves)) == number // 2:
            return halves[0] + halves[1]


def report(title, runs, problems):
    print(f"{title}:", "; ".join(share([one.is_right for one in outcomes(run, problems)]) for run in runs), flush=True)


def reach(runs, teacher):
    for rung in (24, 48, 96):
        problems = new(runs, prove.ladders(Random(f"benchmark/{rung}"), "connectives", rung, teacher), 100)
        report(f"{rung} connectives, {sum(one.tags['left_out'] for one in problems)} left out", runs, problems)
    random = Random("benchmark/quantifiers")
    problems = (prove.problem(random, 3 + number // 2 % 8, True, number % 2 == 0, teacher) for number in count())
    report("3 to 10 connectives, with quantifiers", runs, new(runs, problems, 200))


def kinds(runs, teacher, number):
    for kind in KINDS:
        random = Random(f"benchmark/{kind}")
        problems = (prove.shaped_problem(random, kind, place % 2 == 0, teacher) for place in count())
        problems = [replace(problem, data=MOST_STEPS) for problem in new(runs, problems, number)]
        report(f"{kind}, as the teacher decides", runs, problems)


def unfiltered(runs, teacher, number):
    trained = trained_forms(runs)
    for kind in KINDS:
        drawn = map(shaped_statement, repeat(Random(f"unfiltered/{kind}")), repeat(kind))
        statements = list(islice((one for one in drawn if form_key(form_of(one)) not in trained), number))
        roots = (
            branches.root(map(spaced.write, one.premises), spaced.write(*one.conclusions), False) for one in statements
        )
        report(
            f"{kind}, unfiltered", runs, [Example(root, "", {"teacher": teacher}, data=MOST_STEPS) for root in roots]
        )
        others(statements, teacher, MOST_STEPS)


def others(statements, teacher, most_steps=branches.MOST_STEPS):
    by_teacher = share([is_decided_by_teacher(statement, teacher, most_steps) for statement in statements])
    by_e = share(list(map(is_decided_by_e, statements))) if shutil.which("eprover") else "not installed"
    print(f"  the teacher: {by_teacher}; E: {by_e}", flush=True)


def is_decided_by_teacher(statement, teacher, most_steps):
    try:
        for link in spaced.links(statement):
            tableau.steps(Renaming.of(link, tableau.alphabet_of(teacher)).statement, most_steps, teacher, longest=4000)
    except (tableau.Unfinished, spaced.Inexpressible):
        return False
    return True


def is_decided_by_e(statement):
    try:
        links = spaced.links(statement)
    except spaced.Inexpressible:
        return False
    for premises, (goal,) in links:
        lines = [f"fof(premise{number}, axiom, {in_tptp(one)})." for number, one in enumerate(premises)]
        text = "\n".join([*lines, f"fof(goal, conjecture, {in_tptp(goal)})."])
        command = ["eprover", "--auto", "--silent", "--cpu-limit=1"]
        said = subprocess.run(command, input=text, capture_output=True, text=True, check=False).stdout
        if not any(
            f"SZS status {status}" in said for status in ("Theorem", "CounterSatisfiable", "ContradictoryAxioms")
        ):
            return False
    return True


def in_tptp(node, bound=()):
    """Write a formula or a term. Names are spelt in hexadecimal, so that E has none of a model's limits on them."""
    if isinstance(node, str):
        return ("X" if node in bound else "c") + node.encode().hex()
    if isinstance(node, f.Quantified):
        sign, bound = "!" if node.quantifier == f.FORALL else "?", (*bound, node.variable)
        return f"({sign} [{in_tptp(node.variable, bound)}] : {in_tptp(node.body, bound)})"
    if isinstance(node, f.Truth):
        return f"${str(node.value).lower()}"
    name, parts = node[0], [in_tptp(part, bound) for part in node[1]]
    if name in (f.EQUALS, *IN_TPTP):
        return f"({f' {IN_TPTP.get(name, name)} '.join(parts)})"
    if name == f.NOT:
        return f"(~ {parts[0]})"
    symbol = f"{'p' if isinstance(node, f.Atom) else 'f'}{len(parts)}_{name.encode().hex()}"
    return f"{symbol}({', '.join(parts)})" if parts else symbol


def of_statements(title, runs, statements, teacher, tries):
    print(title)
    for run in runs:
        proofs = proving.prove(run, statements, tries=tries)
        greedy = [proof.verdict in DECIDED and proof.tries == 1 for proof in proofs]
        further = f"; in {tries} tries {sum(proof.verdict in DECIDED for proof in proofs)}" if tries > 1 else ""
        left = Counter(proof.verdict for proof in proofs if proof.verdict not in DECIDED)
        print(
            f"  {run.name}: {share(greedy)}{further}; {sum(proof.seen for proof in proofs)} seen; {dict(left)}",
            flush=True,
        )
    others([reading.statement for _, _, reading in statements if isinstance(reading, Read)], teacher)


def stages(run, teacher, number):
    random, verdicts, disagreements, undecided = Random(f"stages/{run.name}"), Counter(), 0, 0
    for step in run.snapshots():
        places = range(-(-number // len(run.snapshots())))
        kind = ["functions", "functions", "equality", "equality"]
        some = [prove.shaped_problem(random, kind[place % 4], place % 2 == 0, teacher) for place in places]
        for problem, outcome in zip(some, outcomes(run, some, step), strict=True):
            verdicts[outcome.kind] += 1
            if outcome.is_right:
                is_valid = is_valid_by_z3(prove.statement_of(problem.prompt))
                undecided += is_valid is None
                disagreements += is_valid == (outcome.kind != "proved")
    print(
        f"{run.name}, all snapshots: {dict(verdicts)}; z3 disagrees with {disagreements}, and gives up on {undecided}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="of one teacher")
    parser.add_argument("--reach", action="store_true")
    parser.add_argument("--kinds", type=int, default=0)
    parser.add_argument("--unfiltered", type=int, default=0)
    parser.add_argument("--files", nargs="*", type=Path)
    parser.add_argument("--tries", type=int, default=1)
    parser.add_argument("--stages", type=int, default=0)
    options = parser.parse_args()
    runs = list(map(RunFolder, options.runs))
    (teacher,) = set(map(teacher_of, runs))
    if options.reach:
        reach(runs, teacher)
    if options.kinds:
        kinds(runs, teacher, options.kinds)
    if options.unfiltered:
        unfiltered(runs, teacher, options.unfiltered)
    if options.files is not None:
        rules = [rule for rule in catalogue().values() if rule.held_out]
        held_out = [UserStatement(0, rule.name, Read(form, [])) for rule in rules for form in rule.forms]
        of_statements("The study's held-out rules", runs, held_out, teacher, options.tries)
        for path in options.files:
            of_statements(path.name, runs, list(statements_in(path)), teacher, options.tries)
    for run in runs if options.stages else ():
        stages(run, teacher, options.stages)


if __name__ == "__main__":
    main()
