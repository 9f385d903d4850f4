"""Scoring and decoding, and playing a problem against its judge."""
