# @package _global_
# A posterior from simulations, three times. Give data.path=FILE and data.condition=[x1,x2].
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      recipe: given
      seed: 0,1,2
defaults:
  - override /data: table
