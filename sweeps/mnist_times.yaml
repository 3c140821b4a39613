# @package _global_
defaults:
  - times
  - _self_
  - override /data: mnist

hydra:
  sweeper:
    params:
      seed: 0,1,2
