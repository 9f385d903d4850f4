"""What a curriculum can train on besides the whole corpus."""
