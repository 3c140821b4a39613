# @package _global_
# A step of Lightning's loop has a fixed cost, so there are few steps, and Muon makes each count.
defaults:
  - override /reflow.sampler: adams
  - override /optimizer: muon

steps: 1000
batch_size: 1024
optimizer:
  lr: 2.0e-2
  betas: [0.95, 0.99]
reflow:
  steps: 1200
  lr_scale: 1.5
  sampler:
    steps: 20
