# @package _global_
# MeanFlow on the reflow pairs of an ordinary round 1.
defaults:
  - override /reflow.objective: meanflow

steps: ${share:${budget},0.5,${affordable.pairs}}
reflow:
  rounds: 2
  steps: ${share:${budget},0.5,${affordable.pairs},${affordable.meanflow}}
