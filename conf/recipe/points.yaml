# @package _global_
defaults:
  - override /reflow.sampler: adams

optimizer:
  lr: 1.0e-2
reflow:
  sampler:
    steps: 20
