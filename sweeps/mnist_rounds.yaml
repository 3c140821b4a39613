# @package _global_
defaults:
  - rounds
  - _self_
  - override /data: mnist

hydra:
  sweeper:
    params:
      seed: 0,1,2
