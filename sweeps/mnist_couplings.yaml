# @package _global_
defaults:
  - couplings
  - _self_
  - override /data: mnist

hydra:
  sweeper:
    params:
      seed: 0,1,2
