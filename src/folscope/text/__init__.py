"""Tokenizers, and the map from characters to tokens."""
