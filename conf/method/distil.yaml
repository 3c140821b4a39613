# @package _global_
# Round 1, distilled straight to one step.
steps: ${share:${budget},0.5,${affordable.pairs}}
distill:
  k: 1
  steps: ${share:${budget},0.5,${affordable.pairs}}
  robust: false
