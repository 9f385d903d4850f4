"""The study that folscope rebuilds: its claims, figures and presets. It is a client of the engine, as a user is."""
