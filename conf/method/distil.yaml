# @package _global_
# Round 1, distilled straight to one step.
steps: ${share:${budget},0.46}
distill:
  k: 1
  steps: ${share:${budget},0.46}
