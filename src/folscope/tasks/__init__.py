"""What a model is trained on and tested by: the interface, the built-in tasks, and how their data is stored."""
