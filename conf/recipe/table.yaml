# @package _global_
defaults:
  - override /reflow.sampler: adams

optimizer:
  lr: 5.0e-3
reflow:
  sampler:
    steps: 20
