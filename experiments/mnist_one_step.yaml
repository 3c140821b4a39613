# @package _global_
# A one-step model of MNIST: one round, distilled. Global batch 64; under 30 minutes on two cores.
defaults:
  - override /reflow.sampler: adams
  - override /data: mnist

batch_size: 64
steps: 2000
sampler:
  steps: 50
reflow:
  sampler:
    steps: 9
    warp: 0.8 # With so few steps, the early ones, which choose the digit, must be the finer.
distill:
  k: 1
  steps: 5400
  pairs: 110000
  robust: true
evaluation:
  during: 0
callbacks:
  fid: {steps: [1]}
