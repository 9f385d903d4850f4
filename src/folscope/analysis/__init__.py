"""Transitions in curves, statistics over seeds, and tests of the study's claims."""
