"""Satisfiability by z3. Formulas go in as SMT-LIB text, which is far quicker than building terms."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import islice, product

import z3

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified

_OPS = {f.NOT: "not", f.AND: "and", f.OR: "or", f.XOR: "xor", f.IMPLIES: "=>", f.IFF: "="}
_EFFORT, _QUICK_EFFORT = 2_000_000, 200_000
_FACTS_SHOWN = 60
_SMALL_WORLDS = (1, 2, 3)


class _Script:
    """A writer of SMT-LIB text. It numbers every name, so that no spelling can clash with SMT-LIB's own words."""

    def __init__(self) -> None:
        self.predicates: dict[tuple[str, int], str] = {}
        self.functions: dict[tuple[str, int], str] = {}
        self.constants: dict[str, str] = {}

    def term(self, name: f.Term, bound: tuple[str, ...]) -> str:
        if isinstance(name, Applied):
            symbol = self.functions.setdefault((name.function, len(name.arguments)), f"f{len(self.functions)}")
            return f"({symbol} {' '.join(self.term(argument, bound) for argument in name.arguments)})"
        if name in bound:
            return f"v{len(bound) - 1 - bound[::-1].index(name)}"
        return self.constants.setdefault(name, f"c{len(self.constants)}")

    def formula(self, node: Formula, bound: tuple[str, ...] = ()) -> str:
        if isinstance(node, Atom):
            terms = " ".join(self.term(term, bound) for term in node.terms)
            if node.name == f.EQUALS:
                return f"(= {terms})"
            symbol = self.predicates.setdefault((node.name, len(node.terms)), f"p{len(self.predicates)}")
            return f"({symbol} {terms})" if terms else symbol
        if isinstance(node, Compound):
            parts = " ".join(self.formula(part, bound) for part in node.parts)
            if node.op == f.XNOR:  # each ⊙ is a ⊕ and a negation, and the negations cancel in pairs
                return f"(xor {parts})" if len(node.parts) % 2 else f"(not (xor {parts}))"
            return f"({_OPS[node.op]} {parts})"
        if isinstance(node, Quantified):
            word = "forall" if node.quantifier == f.FORALL else "exists"
            return f"({word} ((v{len(bound)} U)) {self.formula(node.body, (*bound, node.variable))})"
        return str(node.value).lower()

    def text(self, formulas: Sequence[Formula]) -> str:
        claims = "".join(f"(assert {self.formula(formula)})" for formula in formulas)
        constants = "".join(f"(declare-const {symbol} U)" for symbol in self.constants.values())
        others = "".join(
            f"(declare-fun {symbol} ({'U ' * arity}) {sort})"
            for symbols, sort in [(self.predicates, "Bool"), (self.functions, "U")]
            for (_, arity), symbol in symbols.items()
        )
        return "(declare-sort U 0)" + constants + others + claims


def _solver(effort: int) -> z3.Solver:
    """Make a solver with a limit of its own. With `ctrl_c`, z3 would take a Ctrl-C for a reason to give up."""
    solver = z3.SimpleSolver(z3.Context())
    solver.set(rlimit=effort, ctrl_c=False)
    return solver


_shared_solver = cache(_solver)


def satisfiable(formulas: Sequence[Formula]) -> bool | None:
    """Tell whether the formulas can all hold, or return None if z3 gives up.

    Its effort is counted in steps, so the answer does not depend on the clock. A shared solver is quicker, but its past
    shapes its search. So only a new one may give up.
    """
    text = _Script().text(formulas)
    answer = _answer(_shared_solver(_QUICK_EFFORT), text)
    return _answer(_solver(_EFFORT), text) if answer is None else answer


def _answer(solver: z3.Solver, text: str) -> bool | None:
    solver.push()
    try:
        solver.add(z3.parse_smt2_string(text, ctx=solver.ctx))
        return {"sat": True, "unsat": False}.get(str(solver.check()))
    finally:
        solver.pop()


def find_model(formulas: Sequence[Formula], seconds: float) -> tuple[bool | None, str]:
    """Tell whether the formulas can all hold (None when time runs out), and describe a world in which they do.

    Small worlds are tried first. They are easier to read, and z3 by itself can miss one of two things.
    """
    script = _Script()
    text, deadline = script.text(formulas), time.monotonic() + seconds
    context = z3.Context()  # in a shared one, the world that is found depends on what was asked before
    for bound in [*map(_at_most, _SMALL_WORLDS), ""]:
        solver, left = z3.SimpleSolver(context), deadline - time.monotonic()
        solver.set(timeout=max(1, round(1000 * (seconds / 10 if bound else left))), ctrl_c=False)
        solver.from_string(text + bound)
        if (answer := _interruptible_check(solver)) == z3.sat:
            return True, _describe(solver.model(), script)
    return (False if answer == z3.unsat else None), ""


def _interruptible_check(solver: z3.Solver) -> z3.CheckSatResult:
    """Run the solver in a thread, since Python sees no signal while z3 works."""
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(solver.check)
        try:
            return answer.result()
        finally:
            while not answer.done():
                solver.interrupt()
                wait([answer], timeout=0.05)


def _at_most(things: int) -> str:
    declared = "".join(f"(declare-const e{number} U)" for number in range(things))
    return f"{declared}(assert (forall ((v U)) (or {' '.join(f'(= v e{number})' for number in range(things))})))"


def _describe(model: z3.ModelRef, script: _Script) -> str:
    sort = z3.DeclareSort("U", model.ctx)
    named = {
        name: model.eval(z3.Const(symbol, sort), model_completion=True) for name, symbol in script.constants.items()
    }
    things = list(model.get_universe(sort) or [model.eval(z3.Const("any", sort), model_completion=True)])
    things = list({str(thing): thing for thing in [*things, *named.values()]}.values())
    label = {str(thing): f"#{number}" for number, thing in enumerate(things, 1)}

    def fact(name: str, function: z3.FuncDeclRef, chosen: tuple[z3.ExprRef, ...]) -> str:
        value = str(model.eval(function(*chosen), model_completion=True))
        applied = f"{name}({', '.join(label[str(thing)] for thing in chosen)})".removesuffix("()")
        return f"{applied} = {label.get(value, value)}"

    facts = (
        fact(name, z3.Function(symbol, *[sort] * arity, result), chosen)
        for symbols, result in [(script.functions, sort), (script.predicates, z3.BoolSort(model.ctx))]
        for (name, arity), symbol in symbols.items()
        for chosen in product(things, repeat=arity)
    )
    shown = list(islice(facts, _FACTS_SHOWN)) + (["…"] if next(facts, None) else [])
    world = ", ".join([f"{name} is {label[str(thing)]}" for name, thing in named.items()] + shown)
    if named or any(arity for _, arity in script.predicates) or not world:
        return f"with only {', '.join(label.values())}: {world}".removesuffix(": ")
    return world
