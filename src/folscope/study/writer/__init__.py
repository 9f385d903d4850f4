"""Statements and predicates asked of a language model."""
