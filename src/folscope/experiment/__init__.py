"""Configs and presets, the run, scoring and the sweep: where training meets probes."""
