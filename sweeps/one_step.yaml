# @package _global_
# Every route to one step, at about the same training time, pairs and coupling included.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: reflow,improved_reflow,distil,robust_distil,reflow_distil,minibatch_ot,semidiscrete_ot,meanflow,reflow_meanflow
      seed: 0,1,2,3,4
defaults:
  - override /data: moons

budget: 14000 # in plain steps
# The share of those steps that is left after a method's other costs, measured on one CPU core.
affordable: {pairs: 0.92, pairs_twice: 0.84, ot: 0.31, semidiscrete: 0.11, meanflow: 0.22}
network:
  width: 64
reflow:
  pairs: 100000
evaluation:
  during: 0
callbacks:
  w2: {steps: [1]}
