# @package _global_
# Straight and curved paths, with and without a bridge's noise, through one reflow.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      path: interpolant,bridge
      scheduler: linear,cosine
      seed: 0,1,2,3,4
reflow:
  rounds: 2
