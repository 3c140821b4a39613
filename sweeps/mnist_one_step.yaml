# @package _global_
# Every route to one step on MNIST, at about three minutes of one core, pairs and coupling included.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: reflow,improved_reflow,distil,robust_distil,matching,reflow_distil,minibatch_ot,semidiscrete_ot,meanflow,reflow_meanflow
      seed: 0,1,2
defaults:
  - override /reflow.sampler: adams
  - override /data: mnist

budget: 1500 # in plain steps
# The share of those steps that is left after a method's other costs, measured on one CPU core.
affordable: {pairs: 0.76, pairs_twice: 0.51, ot: 0.98, semidiscrete: 0.66, meanflow: 0.52, matching: 0.35}
coupling:
  neighbours: 64 # Semidiscrete OT would spend the whole budget on a sharper fit.
reflow:
  pairs: 5000
  sampler:
    steps: 9
    warp: 0.8
evaluation:
  during: 0
  reference: 10000
callbacks:
  loss: null
  straightness: null
  fid: {samples: 2048, steps: [1]}
sampler:
  steps: 4
