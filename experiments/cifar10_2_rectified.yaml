# @package _global_
# 2-rectified flow (Liu et al.) on cifar10_torchcfm: one plain reflow, then one-step distillation.
# Global batch 128. Cost: 102M images, and twice 1M pairs of 25 GB. Not run to the end.
defaults:
  - cifar10_torchcfm
  - _self_

reflow:
  rounds: 2
  steps: 300000
  pairs: 1000000
  lr_scale: 1.0
  sampler:
    steps: 25
distill:
  k: 1
  steps: 100000
