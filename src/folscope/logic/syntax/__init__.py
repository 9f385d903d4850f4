"""Formulas as text: the strict parser, the printer, and the spaced notation of the tasks."""
