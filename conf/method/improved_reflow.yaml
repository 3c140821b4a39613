# @package _global_
# Reflow with U-shaped times, a pseudo-Huber loss and some inverted real data.
defaults:
  - override /reflow.time: u_shaped

steps: ${share:${budget},0.49,${affordable.pairs}}
reflow:
  rounds: 2
  steps: ${share:${budget},0.49,${affordable.pairs}}
  huber: 0.01
  real_share: 0.1
