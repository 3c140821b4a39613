# @package _global_
# A one-step model of 2D data: one round, distilled. Global batch 256; under a minute on one core.
steps: 8000
distill:
  k: 1
  steps: 8000
  huber: 0.01
