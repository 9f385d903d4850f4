"""The one interface to a model, and the faster ways to compute the same function behind it."""
