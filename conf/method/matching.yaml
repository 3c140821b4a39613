# @package _global_
# Round 1, distilled to one step by distribution matching.
steps: ${share:${budget},0.5}
distill:
  k: 1
  objective: matching
  steps: ${share:${budget},0.5,${affordable.matching}}
