"""Statements as users write them, in any spelling or kind of file, and `check`, which gives verdicts on them."""
