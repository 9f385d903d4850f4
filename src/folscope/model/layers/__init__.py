"""The built-in mixers beside attention. Each is what a user could write, and `plugin.toml` gives it its name."""
