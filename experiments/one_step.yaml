# @package _global_
# A one-step model of 2D data: one round, distilled. Global batch 1,024; under a minute on one core.
steps: 1500
distill:
  k: 1
  steps: 2500
  huber: 0.01
