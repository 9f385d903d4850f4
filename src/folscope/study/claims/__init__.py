"""The claims of the study, and the tests that give each a verdict."""
