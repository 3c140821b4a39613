# @package _global_
defaults:
  - times
  - _self_
  - override /data: cifar10

hydra:
  sweeper:
    params:
      seed: 0,1,2
