"""Seeds and arms, and the one way to run jobs: here, or on Slurm."""
