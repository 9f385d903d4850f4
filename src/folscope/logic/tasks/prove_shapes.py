"""Statements for `prove` in the shapes that people write, and drills on their hardest steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from random import Random

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement
from folscope.logic.syntax import spaced
from folscope.logic.syntax.spaced import WHOLE
from folscope.logic.tasks.prove_statements import drawn_letters, drawn_weights, of_size
from folscope.logic.tasks.random_formulas import Grammar

_QUANTIFIERS = (f.FORALL, f.EXISTS)


def shaped_statement(random: Random, kind: str) -> Statement:
    """Draw a statement of one of the `KINDS`, in one of its shapes."""
    shapes = KINDS[kind]
    while True:
        (shape,) = random.choices(list(shapes), list(shapes.values()))
        statement = spaced.with_first_constants(shape(_grammar(random, kind)))
        if kind_of(statement) == kind and statement.conclusions[0] not in statement.premises:
            return statement


def chain(random: Random, premises: int) -> Statement:
    """Draw a fact, implications that lead from it to the goal, and idle ones that lead elsewhere, in any order."""
    letters = list(map(Atom, random.sample(spaced.LETTERS, len(spaced.LETTERS))))
    links = random.randint(1, min(3, premises - 1))
    pairs = list(pairwise(letters[: links + 1]))
    while len(pairs) < premises - 1:
        start, end = random.choice(letters[: premises + 2]), random.choice(letters[links + 1 : premises + 3])
        pairs += [(start, end)] * (start != end and (start, end) not in pairs)
    implications = [Compound(f.IMPLIES, pair) for pair in random.sample(pairs, len(pairs))]
    return Statement((letters[0], *implications), (letters[links],))


def term_drill(random: Random) -> Statement:
    """Draw a cheap statement whose proof puts in terms, for a variable or for one side of an equation."""
    grammar = _grammar(random, "functions" if random.random() < 0.6 else "equality")
    if random.random() < 0.12:
        premises, goal = _witness(grammar)
    elif grammar.functions and random.random() < 0.45:
        premises, goal = _instance(grammar)
    else:
        premises, goal = _equations(replace(grammar, arities={**grammar.arities, f.EQUALS: 2}))
    if random.random() < 0.4:  # so that there is something else to do, once no term is left to put in
        premises += (Compound(f.OR, (_literal(grammar, grammar.constants[:2]), _literal(grammar, ["a"]))),)
    return spaced.with_first_constants(Statement(premises, goal))


def choice_drill(random: Random) -> Statement:
    """Draw implications between literals, so that each step is a choice of the one to use."""
    letters = drawn_letters(random, WHOLE, random.randint(6, 20))
    terms = WHOLE.constants[: random.choice([1, 1, 2])]
    atoms = [Atom(letter, (random.choice(terms),)) for letter in letters]
    links = random.randint(2, 4)
    pairs = [*pairwise(atoms[: links + 1]), *((random.choice(atoms), end) for end in atoms[links + 1 :])]
    rules = [Compound(f.IMPLIES, (start, end)) for start, end in pairs[:links]]
    rules += [Compound(f.IMPLIES, (start, random.choice([end, f.negation(end)]))) for start, end in pairs[links:]]
    return spaced.with_first_constants(Statement((atoms[0], *random.sample(rules, len(rules))), (atoms[links],)))


def copying_drill(random: Random) -> Statement:
    """Draw a formula of 12 connectives whose atoms are long. Copying it teaches a model to keep its place."""
    arities = dict.fromkeys(drawn_letters(random, WHOLE, 4), 3)
    functions = random.choices([name for name, arguments in WHOLE.functions.items() if arguments > 1], k=2)
    grammar = Grammar(
        random, arities, {f.NOT: 1, f.AND: 3, f.OR: 3, f.IMPLIES: 3}, WHOLE.constants[:3], functions=functions
    )
    return spaced.with_first_constants(Statement((), (grammar.formula(12),)))


def kind_of(statement: Statement) -> str:
    """Name the richest part of the language that a statement uses."""
    atoms = f.atoms(*statement.formulas)
    if any(atom.name == f.EQUALS for atom in atoms):
        return "equality"
    if f.has_functions(*statement.formulas):
        return "functions"
    places = max((len(atom.terms) for atom in atoms), default=0)
    return "relations" if places > 1 else "propositional" if f.is_propositional(*statement.formulas) else "monadic"


def _grammar(random: Random, kind: str) -> Grammar:
    """Draw a few predicates, constants and functions. Now and then the variables are those of deep nesting."""
    places = {"monadic": [1], "relations": [1, 1, 2, 2, 2, 2, 3]}.get(kind, [1, 1, 1, 2])
    letters = drawn_letters(random, WHOLE, random.randint(2, 16) if kind == "monadic" else random.randint(1, 3))
    arities = {letter: random.choice(places) for letter in letters} | ({f.EQUALS: 2} if kind == "equality" else {})
    has_functions = kind == "functions" or (kind == "equality" and random.random() < 0.4)
    weights = [1 / arguments**2 for arguments in WHOLE.functions.values()]
    functions = random.choices(list(WHOLE.functions), weights, k=random.randint(1, 2)) if has_functions else ()
    fewest = 2 if kind in ("relations", "equality") else 1
    constants = WHOLE.constants[: min(12, fewest + int(random.expovariate(1.3 if random.random() < 0.95 else 0.15)))]
    variables = WHOLE.variables[random.choice([0] * 12 + [1, 2, 3]) :]
    return Grammar(random, arities, drawn_weights(random), constants, variables=variables, functions=functions)


def _at_random(grammar: Grammar) -> Statement:
    constants = grammar.constants[: grammar.random.randint(0, 2)]
    return of_size(replace(grammar, constants=constants), grammar.random.randint(1, 6), is_quantified=True)


def _rule_base(grammar: Grammar) -> Statement:
    """Draw facts and rules, some of which lead from one to the next, and ask about what one of them concludes."""
    random = grammar.random
    most_rules = len(grammar.arities) + (max(grammar.arities.values()) == 1)
    letters = [random.choice(list(grammar.arities))]  # of the facts, and of what the rules conclude
    rules, heads = [], []
    most_rules = max(1, min(most_rules, 14 // len(grammar.constants)))
    for _ in range(random.randint((most_rules + 1) // 2, most_rules)):
        is_idle = random.random() < 0.35
        rule, head = _rule(grammar, random.choice(list(grammar.arities)) if is_idle else random.choice(letters[-2:]))
        rules.append(rule)
        heads += [head] * (1 if is_idle else len(letters))  # so that the goal tends to lie far along the chain
        letters += [] if is_idle or f.has_op(head, f.NOT) else [f.atoms(head)[0].name]
    facts: list[Formula] = [
        _atom(grammar, letters[0], grammar.constants[:3]) for _ in range(grammar.arities[letters[0]])
    ]
    facts += [_literal(grammar, grammar.constants) for _ in range(random.randint(0, len(grammar.constants)))]
    facts += [_atom(grammar, letters[0], [constant]) for constant in grammar.constants[3:]]
    goal = _with_terms(grammar, random.choice(heads), grammar.constants[:3])
    if random.random() < 0.2:
        goal = Compound(random.choice(spaced.BINARY[:3]), (_literal(grammar, grammar.constants), goal))
    facts[0], goal = _generalised(grammar, facts[0]), _generalised(grammar, goal)
    premises = list(dict.fromkeys([*rules, *facts]))
    if random.random() < 0.7:
        random.shuffle(premises)
    return Statement(tuple(premises), (goal,))


def _rule(grammar: Grammar, letter: str) -> tuple[Formula, Formula]:
    """Draw a rule that starts from a letter, and return it with its head. Symmetry and transitivity are such rules."""
    random = grammar.random
    variables = grammar.variables[: random.choice([2, 2, 3]) if grammar.arities[letter] > 1 else 1]
    names = [*list(variables) * 12, grammar.constants[0]]
    body: Formula = _atom(grammar, letter, names)
    if len(variables) > 1 and random.random() < 0.7:
        body = Atom(letter, tuple(variables[place % len(variables)] for place in range(grammar.arities[letter])))
    if random.random() < 0.25 * len(variables):
        body = Compound(random.choices([f.AND, f.OR], [4, 1])[0], (body, _literal(grammar, names)))
    heads = (_literal(grammar, names) for _ in range(5))
    conclusion = head = next((head for head in heads if f.atoms(head)[0] not in f.atoms(body)), body)
    if random.random() < 0.2:
        conclusion = Compound(random.choice([f.AND, f.OR, f.OR, f.XOR]), (head, _literal(grammar, names)))
    elif max(grammar.arities.values()) > 1 and len(variables) < len(grammar.variables) and random.random() < 0.2:
        witness = grammar.variables[len(variables)]
        head = _literal(grammar, [witness, variables[0]])
        conclusion = Quantified(f.EXISTS, witness, head)
    (rule,) = random.choices(
        [Compound(f.IMPLIES, (body, conclusion)), Compound(f.IFF, (body, conclusion)), conclusion], [30, 2, 1]
    )
    used = max((number for number, variable in enumerate(variables, 1) if variable in f.free_terms(rule)), default=0)
    return f.quantified(f.FORALL, variables[:used], rule), head


def _properties(grammar: Grammar) -> Statement:
    """Draw rules about one or two relations, and ask whether they entail another."""
    letters = list(grammar.arities)[-2:]
    grammar = replace(grammar, arities={letter: grammar.arities[letter] for letter in letters})
    *premises, goal = (_rule(grammar, letters[-1])[0] for _ in range(grammar.random.randint(2, 3)))
    return Statement(tuple(premises), (goal,))


def _shift(grammar: Grammar) -> Statement:
    """Draw one matrix under two prefixes, which differ in the order of their quantifiers, or in one of them."""
    random = grammar.random
    names = [f"v{number}" for number in range(random.choices([2, 3, 4, 6], [12, 6, 1, 1])[0])]
    matrix = replace(grammar, constants=names).formula(random.randint(0, 2))
    prefix = [(random.choice(_QUANTIFIERS), name) for name in names]
    other = random.sample(prefix, len(prefix))
    if random.random() < 0.4:
        other[0] = random.choice(_QUANTIFIERS), other[0][1]

    def under(prefix: Sequence[tuple[str, str]]) -> Formula:
        variables = {name: variable for (_, name), variable in zip(prefix, WHOLE.variables, strict=False)}
        formula = f.rename_terms(matrix, variables)
        for quantifier, name in reversed(prefix):
            formula = Quantified(quantifier, variables[name], formula)
        return formula

    if random.random() < 0.7:
        return Statement((under(prefix),), (under(other),))
    return Statement((), (Compound(random.choice([f.IMPLIES, f.IFF]), (under(prefix), under(other))),))


def _instance(grammar: Grammar) -> Statement:
    """Draw a universal and ask about one of its instances, or else draw an instance and ask whether there is one."""
    random, variable = grammar.random, grammar.variables[0]
    grammar = replace(grammar, constants=grammar.constants[: random.choice([1, 1, 2])])
    body = grammar.formula(random.choice([0, 1, 1, 2]), random.random() < 0.2, (variable,))
    instance = f.rename_terms(body, {variable: grammar.term(grammar.constants, 1 - 0.5 * random.random())})
    if random.random() < 0.4:
        instance = _literal(grammar, grammar.constants)  # most likely it is none, so all the terms are tried
    facts = [_literal(grammar, grammar.constants) for _ in range(random.randint(0, 2))]
    if random.random() < 0.7:
        return Statement((*facts, Quantified(f.FORALL, variable, body)), (instance,))
    return Statement((*facts, instance), (Quantified(f.EXISTS, variable, body),))


def _witness(grammar: Grammar) -> Statement:
    """Draw a universal goal, whose few constants are easily overlooked when a new one is sought."""
    random = grammar.random
    grammar = replace(grammar, constants=WHOLE.constants[: random.choice([1, 1, 2, 3])])
    body = grammar.formula(random.randint(1, 5), random.randint(0, 1), (grammar.variables[0],))
    return Statement((), (Quantified(f.FORALL, grammar.variables[0], body),))


def _equations(grammar: Grammar) -> Statement:
    """Draw equations and facts, and ask about one of them with some terms exchanged."""
    random, names = grammar.random, WHOLE.constants[: len(grammar.constants[:4]) + 1]
    equations = [_atom(grammar, f.EQUALS, names) for _ in range(random.randint(1, 3))]
    facts = [_literal(grammar, names) for _ in range(random.randint(1, 3))]
    goal = random.choice([*facts, *equations])
    for equation in random.sample(equations, len(equations)):
        old, new = random.sample(equation.terms, 2) if random.random() < 0.8 else random.sample(names, 2)
        goal = f.substitute(goal, lambda atom, _, put={old: new}: _with_replaced(atom, put))  # type: ignore[misc]
    premises = list(dict.fromkeys([*equations, *facts]))
    random.shuffle(premises)
    return Statement(tuple(premises), (goal,))


def _with_replaced(atom: Atom, new: dict[f.Term, f.Term]) -> Atom:
    return Atom(atom.name, tuple(f.replaced(term, new) for term in atom.terms))


def _atom(grammar: Grammar, letter: str, names: Sequence[str]) -> Atom:
    """Draw an atom, whose terms mostly differ."""
    tries = [
        tuple(grammar.term(names) for _ in range(grammar.arities[letter])) for _ in range(2 + (letter == f.EQUALS))
    ]
    return Atom(letter, max(tries, key=lambda terms: len(set(terms))))


def _literal(grammar: Grammar, names: Sequence[str]) -> Formula:
    atom = _atom(grammar, grammar.random.choice(list(grammar.arities)), names)
    return f.negation(atom) if grammar.random.random() < 0.25 else atom


def _with_terms(grammar: Grammar, formula: Formula, names: Sequence[str]) -> Formula:
    return f.rename_terms(formula, {variable: grammar.term(names, 0.2) for variable in grammar.variables[:4]})


def _generalised(grammar: Grammar, formula: Formula) -> Formula:
    """Now and then, say of something or of everything what a formula says of its first constant."""
    if grammar.random.random() > 0.25:
        return formula
    quantifier, variable = grammar.random.choices(_QUANTIFIERS, [1, 3])[0], grammar.variables[0]
    return Quantified(quantifier, variable, f.rename_terms(formula, {min(f.free_terms(formula)): variable}))


# For each kind, its shapes with their weights.
KINDS: dict[str, dict[Callable[[Grammar], Statement], int]] = {
    "monadic": {_rule_base: 1},
    "relations": {_rule_base: 4, _properties: 2, _shift: 2, _at_random: 2},
    "functions": {_rule_base: 3, _shift: 1, _at_random: 2},
    "equality": {_equations: 4, _rule_base: 3, _properties: 1, _at_random: 2},
}
