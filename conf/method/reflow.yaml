# @package _global_
# Plain reflow, once.
steps: ${share:${budget},0.46}
reflow:
  rounds: 2
  steps: ${share:${budget},0.46}
