"""The tasks prove, conclude and simplify, and the questions that their models can be asked."""
