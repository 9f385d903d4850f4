"""Read-only measurements of a model: a subject goes in, and records come out."""
