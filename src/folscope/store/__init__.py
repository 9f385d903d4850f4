"""The stored formats: corpus folders, run folders, test sets and records."""
