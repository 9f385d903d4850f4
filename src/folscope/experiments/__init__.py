"""One run, sweeps of runs, and branches that look for a cause. Only here does training meet probes."""
