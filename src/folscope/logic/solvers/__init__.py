"""Validity and satisfiability, by truth table or by z3."""
