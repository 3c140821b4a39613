# @package _global_
# Reflow, then distillation to one step.
steps: ${share:${budget},0.35,${affordable.pairs_twice}}
reflow:
  rounds: 2
  steps: ${share:${budget},0.325,${affordable.pairs_twice}}
distill:
  k: 1
