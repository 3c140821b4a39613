# @package _global_
# The three paths, through one reflow.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      path: interpolant,gaussian,bridge
      seed: 0,1,2,3,4
reflow:
  rounds: 2
