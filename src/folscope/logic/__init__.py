"""Formulas, their notations, solvers and checkers, and the tasks `prove`, `conclude` and `simplify`."""
