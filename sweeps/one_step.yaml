# @package _global_
# Every route to one step, at about the same training time, pairs and coupling included.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: reflow,improved_reflow,distil,robust_distil,matching,reflow_distil,minibatch_ot,semidiscrete_ot,meanflow,reflow_meanflow
      seed: 0,1,2,3,4
defaults:
  - override /optimizer: adamw
  - override /data: moons

budget: 20000 # in plain steps
# The share of those steps that is left after a method's other costs, measured on one CPU core.
affordable: {pairs: 0.92, pairs_twice: 0.87, ot: 0.23, semidiscrete: 0.076, meanflow: 0.445, matching: 0.25}
batch_size: 256
optimizer: {lr: 1.0e-2, betas: [0.9, 0.99]}
network: {width: 64, depth: 3}
reflow: {pairs: 100000, lr_scale: 1.0}
evaluation:
  during: 0
callbacks:
  w2: {steps: [1]}
