"""Formulas, their notation, proof, rewriting and the rule catalogue."""
