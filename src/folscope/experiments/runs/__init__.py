"""One run or score: make it, resume it, repair it. Only here does training meet probes."""
