"""Curves and their transitions, statistics over seeds, verdicts on claims, and other tools' logs."""
