"""Held-out sets, minimal pairs, Dyck strings, FOLIO and LogicBench, as text that any tokenizer can encode."""
