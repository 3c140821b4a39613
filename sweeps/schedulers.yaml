# @package _global_
# The four schedulers.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      scheduler: linear,cosine,vp,polynomial
      seed: 0,1,2,3,4
