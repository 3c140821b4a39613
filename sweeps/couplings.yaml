# @package _global_
# The minibatch couplings.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      coupling: independent,ot,sinkhorn
      seed: 0,1,2,3,4
