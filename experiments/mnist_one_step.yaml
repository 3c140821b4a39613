# @package _global_
# A one-step model of MNIST: one round, distilled by distribution matching. Global batch 32.
# About an hour on one core without bfloat16.
defaults:
  - override /data: mnist

steps: 10000
distill:
  k: 1
  objective: matching
  steps: 5000
evaluation:
  during: 0
callbacks:
  fid: {steps: [1]}
