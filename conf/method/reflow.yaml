# @package _global_
# Plain reflow, once.
steps: ${share:${budget},0.5,${affordable.pairs}}
reflow:
  rounds: 2
  steps: ${share:${budget},0.5,${affordable.pairs}}
