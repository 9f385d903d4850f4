"""The random statements that `prove` draws."""

from dataclasses import replace
from random import Random

from folscope.logic import formula as f
from folscope.logic.formula import Atom, Quantified, Statement
from folscope.logic.syntax import spaced
from folscope.logic.syntax.spaced import SMALL, Alphabet
from folscope.logic.tasks.random_formulas import Grammar

_CONNECTIVES = {f.NOT: 3, f.AND: 3, f.OR: 3, f.IMPLIES: 4, f.IFF: 2, f.XOR: 0.7, f.XNOR: 0.7}
_LEANING_SHARE = 0.5  # of the training statements. Their connectives mostly go to one operand, so they are deep
_SHARE_WITH_LITERALS = 0.3  # as further premises. Large problems have many on a branch
_NEAR_MISSES, _NEAR_MISSES_WITH_TERMS = 0.45, 0.85  # of the training statements, though of few of the tokens


def random_statement(
    random: Random, connectives: int, is_quantified: bool, alphabet: Alphabet = SMALL, leans: bool = False
) -> Statement:
    """Draw a statement with weights of its own for the connectives, so that some are of → alone, and some of ↔."""
    most_letters = min(2 + connectives // 2, 5 if is_quantified else 9)
    letters = drawn_letters(random, alphabet, random.randint(1 + (connectives > 4), most_letters))
    arities = {letter: random.choices([0, 1, 2], [1, 8, 1])[0] if is_quantified else 0 for letter in letters}
    weights = drawn_weights(random)
    constants = spaced.CONSTANTS[: random.choices([0, 1, 2], [5, 4, 1])[0]] if is_quantified else ()
    grammar = Grammar(random, arities, weights, constants, 0.2 if random.random() < 0.1 else 0, 0.9 * leans)
    return of_size(grammar, connectives, is_quantified)


def training_statement(random: Random, connectives: int, is_quantified: bool, alphabet: Alphabet) -> Statement:
    """Draw a random statement that may be deep, or have many literals, as large ones do."""
    if random.random() < (_NEAR_MISSES_WITH_TERMS if is_quantified and alphabet.functions else _NEAR_MISSES):
        return near_misses(random, is_quantified, alphabet)
    statement = random_statement(random, connectives, is_quantified, alphabet, random.random() < _LEANING_SHARE)
    if random.random() > _SHARE_WITH_LITERALS:
        return statement
    atoms = list(map(Atom, drawn_letters(random, alphabet, random.randint(1, 8))))
    if is_quantified and f.atoms(*statement.formulas):  # its own predicates, so that some literals differ only in terms
        own = random.choices(f.atoms(*statement.formulas), k=random.randint(1, 4))
        atoms = [Atom(atom.name, tuple(random.choices(spaced.CONSTANTS[:2], k=len(atom.terms)))) for atom in own]
    return spaced.with_first_constants(Statement((*dict.fromkeys(atoms), *statement.premises), statement.conclusions))


def near_misses(random: Random, is_quantified: bool, alphabet: Alphabet) -> Statement:
    """Draw a few literals that are much alike. They teach when a branch is closed, which is slow to be learned."""
    letters = drawn_letters(random, alphabet, random.randint(1, 3) if is_quantified else random.randint(3, 9))
    places = [1, 1, 2, 2, 3] if alphabet.functions else [1, 1, 2]
    arities = {letter: random.choice(places) if is_quantified else 0 for letter in letters}
    constants = alphabet.constants[: random.choice([2, 2, 3, 3, 4, len(alphabet.constants)])]
    if alphabet.functions and is_quantified and random.random() < 0.15:
        arities[f.EQUALS] = 2
    functions = random.sample(list(alphabet.functions), 2) if alphabet.functions and random.random() < 0.35 else ()
    grammar = Grammar(random, arities, {}, constants, functions=functions)
    atoms = list(dict.fromkeys(grammar.formula(0) for _ in range(random.randint(2, 9))))
    literals = [f.negation(atom) if random.random() < 0.3 else atom for atom in atoms]
    last = random.choice(atoms) if random.random() < 0.5 else grammar.formula(0)
    goal = last if last in literals or random.random() < 0.3 else f.negation(last)
    if alphabet.functions and f.free_terms(goal) and random.random() < 0.15:  # its witness must be none of many
        literals.append(f.negation(goal))
        goal = Quantified(f.FORALL, "x", replace(grammar, constants=()).formula(0, 0, ("x",)))
    return spaced.with_first_constants(Statement(tuple(literals), (goal,)))


def drawn_letters(random: Random, alphabet: Alphabet, count: int) -> list[str]:
    """Draw letters, mostly from among the first, since a user's names are given those in order."""
    is_from_all = alphabet is not SMALL and random.random() < 0.3
    return random.sample(alphabet.letters if is_from_all else alphabet.letters[: max(count, len(SMALL.letters))], count)


def drawn_weights(random: Random) -> dict[str, float]:
    """Draw a weight for each connective."""
    return {op: weight * random.expovariate(1) for op, weight in _CONNECTIVES.items()}


def of_size(grammar: Grammar, connectives: int, is_quantified: bool) -> Statement:
    """Draw premises and a goal that have so many connectives in all."""
    random = grammar.random
    premises = random.choices([0, 1, 2, 3, 4], [14, 2, 2, 1, 1])[0]
    sizes, quantifiers = [0] * (premises + 1), [0] * (premises + 1)
    for counts, total in [(sizes, connectives), (quantifiers, random.choice([1, 2, 2, 3, 4]) * is_quantified)]:
        for _ in range(total):
            counts[random.randrange(len(counts))] += 1
    *given, goal = map(grammar.formula, sizes, quantifiers)
    return spaced.with_first_constants(Statement(tuple(given), (goal,)))
