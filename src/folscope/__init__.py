"""folscope."""
