# @package _global_
# The distributions of the training time.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      time: uniform,logit_normal,u_shaped
      seed: 0,1,2,3,4
