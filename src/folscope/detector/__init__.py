"""The detector of transitions. It takes steps and values, and knows nothing of runs."""
