# @package _global_
defaults:
  - override /reflow.sampler: adams
  - override /optimizer: muon

steps: 2000
batch_size: 1024
optimizer:
  lr: 1.0e-2
sampler:
  steps: 25
reflow:
  steps: 2000
  sampler:
    steps: 20
