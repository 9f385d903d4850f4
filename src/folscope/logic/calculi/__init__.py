"""The procedures that models learn to carry out, and the independent checkers of their steps."""
