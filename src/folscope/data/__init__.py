"""What a task is: its splits and tags, the corpus that is drawn from it, other sources, and tokenizers."""
