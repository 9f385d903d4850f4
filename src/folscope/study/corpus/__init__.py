"""The training corpus: schemas, the words that fill them, the audit and the export."""
