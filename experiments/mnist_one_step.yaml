# @package _global_
# A one-step model of MNIST: one round, distilled. Global batch 64; about 22 minutes on two cores.
defaults:
  - override /reflow.sampler: adams
  - override /data: mnist

batch_size: 64
steps: 4500
sampler:
  steps: 50
reflow:
  sampler:
    steps: 12
distill:
  k: 1
  steps: 10000
  pairs: 200000
  robust: true
evaluation:
  during: 0
callbacks:
  fid: {steps: [1]}
