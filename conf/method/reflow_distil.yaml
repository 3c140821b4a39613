# @package _global_
# Reflow, then distillation to one step.
steps: ${share:${budget},0.3}
reflow:
  rounds: 2
  steps: ${share:${budget},0.28}
distill:
  k: 1
