"""Branches, and `why`: what changed in a transition, where in the model, and from which data."""
