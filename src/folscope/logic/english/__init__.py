"""Statements as controlled English, in which each sentence has one reading."""
