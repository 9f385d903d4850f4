"""The task `conclude`: what a named rule of inference draws from some premises.

given ( p → ¬ q ) , ( r ∨ s ) , p ⊨        p = → ¬ q · , r · ∨ s · , p = MP ∴ ¬ q

The model first writes its working: each premise again, with a mark after each part. Only its conclusion is judged.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from folscope.data.definition import Example, Outcome, Split, Tags, task
from folscope.logic import formula as f
from folscope.logic import judging
from folscope.logic.calculi import inference_rules
from folscope.logic.calculi.inference_rules import Inference
from folscope.logic.formula import Compound, Formula, Statement
from folscope.logic.solvers.truth_table import has_one_element_model
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.tasks.labels import labels
from folscope.logic.tasks.problems import form_of, forms_in, is_held_out, nestings, tags_of
from folscope.logic.tasks.random_formulas import Grammar

GIVEN, THEREFORE = "given", "∴"
RECURS, OPPOSED, ALONE = "=", "≠", "·"
RULES = ("MP", "MT", "HS", "DS", "CD", "DD", "BD", "UI", "EG")
_LONGEST = 380  # words, in the prompt and its answer together
_PROBLEMS_A_CALL = 80
_DILEMMAS = ("CD", "DD", "BD")
_IDLE_PREMISES = {"test": (1, 1, 1), "train": (1, 2, 3)}  # the weights of 0, 1 and 2
_TRAINING_WEIGHTS = dict.fromkeys(RULES, 3) | {"HS": 5, "DS": 5, "EG": 5, "UI": 1}  # by how often each is got wrong
_BLANK_SIZES = {0: 46, 1: 30, 2: 16, 3: 5, 4: 2, 5: 1}  # connectives, with their weights
_IDLE_SIZES = {0: 2, 1: 5, 2: 2, 3: 1}
_BLANK_CONNECTIVES = {f.NOT: 5, f.AND: 3, f.OR: 3, f.IMPLIES: 2, f.IFF: 1, f.XOR: 0.5, f.XNOR: 0.5}
_IDLE_CONNECTIVES = _BLANK_CONNECTIVES | {f.IMPLIES: 8}  # so that most look like a rule's premise
_SHARE_WITH_TERMS, _SHARE_QUANTIFIED, _SHARE_COMMUTED = 0.2, 0.2, 0.15


def question(premises: Sequence[Formula]) -> tuple[str, Renaming]:
    """Return the prompt for a user's premises, and the way back to their names. It may raise `spaced.Inexpressible`.

    Terms are kept if there is a quantifier, or if one premise alone has any, which may then be generalised.
    """
    statement = Statement(tuple(premises), (f.TRUE,)).map(spaced.binary)
    facts = f.conjuncts(*statement.premises)
    renaming = Renaming.of(statement, keep_terms=sum(bool(f.free_terms(fact)) for fact in facts) == 1)
    return _prompt(renaming.statement.premises), renaming


def instance_forms(premises: Sequence[Formula]) -> set[int]:
    """Return the form of each instance of a rule among the premises. Idle premises are no part of it."""
    return set(map(_form_of_instance, inference_rules.instances(premises)))


def _form_of_instance(instance: Inference) -> int:
    return form_of(Statement(instance.premises, (instance.conclusion,)))


def premises_of(prompt: str) -> tuple[Formula, ...]:
    return tuple(map(spaced.read, prompt.removeprefix(GIVEN).removesuffix(f.ENTAILS).split(",")))


def conclusion_in(answer: str) -> str:
    return " ".join(answer.rpartition(THEREFORE)[2].split())


def judge(problem: Example, answer: str) -> Outcome:
    """Accept the reference's conclusion, and any other that is valid and not trivial."""
    conclusion, of_reference = conclusion_in(answer), conclusion_in(problem.answer)
    if conclusion == of_reference:
        return Outcome(True, "exact")
    try:
        written = spaced.read(conclusion)
    except Malformed as error:
        return Outcome(False, "malformed", {"cause": str(error)})
    given = judging.Completion(premises_of(problem.prompt), ())
    kind, _, counter_example = judging.judge(given.then(written), given.then(spaced.read(of_reference)))
    return Outcome(kind in judging.CORRECT, kind, {"counter_example": counter_example})


def unmatched(random: Random, problem: Example) -> Example | None:
    """Change one letter of a later premise, so that the working first differs in an earlier part's mark."""
    words = problem.prompt.split()
    unused = [letter for letter in spaced.LETTERS if letter not in words]
    places = [place for place, word in enumerate(words) if word in spaced.LETTERS]
    for place in random.sample(places, len(places)) if unused else ():
        prompt = " ".join([*words[:place], random.choice(unused), *words[place + 1 :]])
        answer = working(premises_of(prompt))
        differing = (new for new, old in zip(answer.split(), problem.answer.split(), strict=False) if new != old)
        if next(differing) == ALONE:
            return Example(prompt, answer)
    return None


@task(
    judge=judge,
    vocabulary=(*spaced.WORDS, GIVEN, ",", f.ENTAILS, RECURS, OPPOSED, ALONE, *RULES, THEREFORE),
    forms_in=forms_in,
    labels=labels,
    corrupt=unmatched,
)
def conclude(random: Random, split: Split) -> Iterator[Example]:
    """Yield problems. Tests are drawn evenly over the rules, and over 0, 1 and 2 idle premises."""
    forms = inference_rules.inferences()
    weights = [_TRAINING_WEIGHTS[form.rule] if split == "train" else 1 for form in forms]
    for _ in range(_PROBLEMS_A_CALL):
        (form,), (idle,) = random.choices(forms, weights), random.choices(range(3), _IDLE_PREMISES[split])
        while (problem := _problem(random, form, idle)) is None:
            pass
        yield problem if split == "train" else replace(problem, steps=())  # a test has no steps to score apart


def working(premises: Sequence[Formula]) -> str:
    """Write the premises again, conjunct by conjunct. Mark each operand of → or ∨, and any other as a whole."""
    facts = f.conjuncts(*premises)
    signs = [f.IMPLIES if f.has_op(fact, f.IMPLIES) else f.OR for fact in facts]
    parts = list(map(f.operands, facts, signs))
    keys = [set(map(f.unordered, (fact, *its_parts))) for fact, its_parts in zip(facts, parts, strict=True)]
    written = []
    for place, sign in enumerate(signs):
        elsewhere = set().union(*keys[:place], *keys[place + 1 :])
        written.append(f" {sign} ".join(f"{spaced.write(part)} {_mark(part, elsewhere)}" for part in parts[place]))
    return " , ".join(written)


def _mark(part: Formula, elsewhere: set[Formula]) -> str:
    """Mark whether other premises have this part too, whole or as its conjuncts, or else have its opposite."""
    key = f.unordered(part)
    if key in elsewhere or elsewhere.issuperset(f.conjuncts(key)):
        return RECURS
    return OPPOSED if f.negation(key) in elsewhere or f.opposite(key) in elsewhere else ALONE


def _problem(random: Random, form: Inference, idle: int) -> Example | None:
    """Draw a problem, or None if the draw does not have just one instance of a rule.

    Its form is that instance's, so the splits share none, whatever the idle premises. Its one step has the form of the
    whole statement, which a test of another task or `problems.held_out` may have.
    """
    premises = _instance(random, form, idle)
    needed = premises[: len(form.premises)]
    if not has_one_element_model(*premises):  # anything would follow
        return None
    random.shuffle(premises)
    statement = spaced.with_first_constants(Statement(_joined(random, premises), ()))
    instances = inference_rules.instances(statement.premises)
    drawn = {(instance.rule, instance.conclusion, _form_of_instance(instance)) for instance in instances}
    if len(drawn) != 1 or instances[0].rule != form.rule:
        return None
    ((rule, conclusion, instance_form),) = drawn
    conclusion = _in_order(conclusion, rule, statement.premises)
    statement = Statement(statement.premises, (conclusion,))
    if _is_too_easy(premises, needed, conclusion) or is_held_out(statement):
        return None
    if idle and is_held_out(Statement(tuple(needed), (conclusion,))):
        return None
    prompt = _prompt(statement.premises)
    answer = f"{working(statement.premises)} {rule} {THEREFORE} {spaced.write(conclusion)}"
    if prompt.count(" ") + answer.count(" ") + 2 > _LONGEST:
        return None
    tags: Tags = {**tags_of(*statement.formulas), "rule": rule, "idle": idle}
    whole = Example(prompt, answer, form=form_of(statement))
    return Example(prompt, answer, tags, instance_form, [whole], parts=nestings(*statement.formulas))


def _in_order(conclusion: Formula, rule: str, premises: Sequence[Formula]) -> Formula:
    """Put a dilemma's operands in the order of the implications that they come from, which is the easier to learn."""
    if rule not in _DILEMMAS:
        return conclusion
    implications = [f.operands(fact, f.IMPLIES) for fact in f.conjuncts(*premises)]
    drawn = [formula for *given, last in implications if given for formula in (f.negation(given[0]), last)]
    operands = sorted(f.operands(conclusion, f.OR), key=lambda operand: [*drawn, operand].index(operand))
    return Compound(f.OR, tuple(operands))


def _instance(random: Random, form: Inference, idle: int) -> list[Formula]:
    """Draw the rule's premises with random formulas in their blanks, and then idle ones over the same letters."""
    blanks = {atom.name: bool(atom.terms) for atom in f.atoms(*form.premises)}
    needs_terms = any(blanks.values())
    has_terms = needs_terms or random.random() < _SHARE_WITH_TERMS
    letters = random.sample(spaced.LETTERS, random.randint(len(blanks) + 1 + idle, 7 + 2 * idle))
    arities = {letter: random.choices([0, 1, 2], [3, 6, 1])[0] if has_terms else 0 for letter in letters}
    constants = spaced.CONSTANTS[: random.choice([1, 1, 2, 3])]
    grammar = Grammar(random, arities, _BLANK_CONNECTIVES, constants)

    formulas = {}
    for name, has_term in blanks.items():
        is_quantified = has_terms and not needs_terms and random.random() < _SHARE_QUANTIFIED
        bound = (inference_rules.HOLE,) if has_term else ()
        formulas[name] = grammar.formula(_size(random, _BLANK_SIZES), int(is_quantified), bound)
        if has_term and inference_rules.HOLE not in f.free_terms(formulas[name]):
            return _instance(random, form, idle)
    premises = [inference_rules.filled(premise, formulas) for premise in form.premises]
    if len(premises) > 1 and random.random() < _SHARE_COMMUTED:
        premises[-1] = _commuted(random, premises[-1])
    if needs_terms and f.free_terms(form.premises[0]):  # an idle premise's constant could be generalised as well
        arities = dict.fromkeys((letter for letter in spaced.LETTERS if not arities.get(letter)), 0)
    idle_grammar = Grammar(random, arities, _IDLE_CONNECTIVES, constants)
    return premises + [idle_grammar.formula(_size(random, _IDLE_SIZES)) for _ in range(idle)]


def _size(random: Random, weights: dict[int, int]) -> int:
    return random.choices(list(weights), list(weights.values()))[0]


def _commuted(random: Random, formula: Formula) -> Formula:
    if type(formula) is not Compound:
        return formula
    parts = tuple(_commuted(random, part) for part in formula.parts)
    is_turned = formula.op in (f.AND, f.OR) and random.random() < 0.5
    return Compound(formula.op, parts[::-1] if is_turned else parts)


def _joined(random: Random, premises: list[Formula]) -> tuple[Formula, ...]:
    """Join some neighbouring premises by ∧: none, all, or a random number."""
    joined, gaps = list(premises), len(premises) - 1
    for _ in range(random.choice([0, gaps, random.randint(0, gaps)])):
        place = random.choice([0, random.randrange(len(joined) - 1)])
        joined[place : place + 2] = [Compound(f.AND, (joined[place], joined[place + 1]))]
    return tuple(joined)


def _prompt(premises: Sequence[Formula]) -> str:
    return f"{GIVEN} {' , '.join(map(spaced.write, premises))} {f.ENTAILS}"


def _is_too_easy(premises: Sequence[Formula], needed: Sequence[Formula], conclusion: Formula) -> bool:
    """Tell whether the conclusion may always hold, or follow from one premise though its rule joins several."""
    alone = [f.TRUE, *(premises if len(needed) > 1 else ())]
    return not all(has_one_element_model(premise, f.negation(conclusion)) for premise in alone)
