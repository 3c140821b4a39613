# @package _global_
# Four rounds in each job, since a round does not depend on those after it.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2,3,4
reflow:
  rounds: 4
