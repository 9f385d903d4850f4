"""The detector of transitions. It takes steps and values, and knows nothing of runs.

1. `points`: Non-finite values are dropped, and so are spikes, if they are at most a tenth of the points. It needs 12
   points after step 0. A curve of over 160 is averaged in bins of equal width in log step. Step 0 is placed at 1/e of
   the first step, and is used only where it shows the calm before a large change in the first points.
2. `noise_model`: The noise is estimated from the residuals of a flexible fit. It is AR(1), and its size may follow the
   step, the value, the standard errors or the local roughness. It is at least half a standard error, and 0.2% of the
   curve's range; under 66 points that floor rises, to 1.3% at 26.
3. `stretches`: Overlapping windows of every length get a least-squares slope. One is fast if it beats an earlier and
   a later one by four standard errors and a factor of two; at the curve's end, an earlier one is enough. A slow
   window of only two points must hold against their whole standard errors. We take the longest chain of slow and fast
   windows in turn.
4. `phases`: A transition must last, and move the curve by 5% of its range and by two standard errors.
5. `locating`: Its fields come from a line and an asymmetric sigmoid fitted around it. A jump between two points gets
   that gap as its interval.
6. `sensitivity`: A step of each sign is injected at about 24 places outside the transitions, from the third point to
   the third from last. The stated size is the 90th percentile of what those places need, plus a quarter.
"""
