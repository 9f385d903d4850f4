"""The batch plan, the schedule, the step, checkpoints and distribution."""
