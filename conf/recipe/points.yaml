# @package _global_
optimizer:
  lr: 1.0e-2
reflow:
  sampler:
    steps: 16
