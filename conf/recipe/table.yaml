# @package _global_
optimizer:
  lr: 5.0e-3
reflow:
  sampler:
    steps: 16
