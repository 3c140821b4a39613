defaults:
  - _self_
  - source: normal
  - codec: null # the data's own
  - space: euclidean # a table's columns choose their own
  - conditioning: labels
  - pair_source: coupled
  - path: interpolant
  - scheduler: linear
  - coupling: independent
  - time: uniform
  - objective: cfm
  - sampler: midpoint
  - reflow.sampler: midpoint
  - reflow.time: null # as in round 1
  - reflow.objective: null # as in round 1
  - sampling_scheduler: null # as in training
  - optimizer: adamw
  - trainer: default
  - callbacks: default
  - features: inception
  - logger: csv
  - recipe: points # The data chooses this and the network.
  - prediction: velocity
  - network: mlp
  - data: eight_gaussians
  - optional size: ${recipe}_${network}
  - task: null # a source and data of the 2D benchmark
  - experiment: null
  - sweep: null
  - method: null # a choice of parts, for the sweeps that compare methods
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: disabled

seed: 0
steps: 5000 # optimiser steps of round 1
batch_size: 256 # over all processes
ema: 0.999
keep: auto # the best weights if held-out loss turns upward, and else the last; or best, or last
init_from: null # a run to fine-tune
codec: null
lr_schedule:
  warmup: 50
  decay: linear # to zero at the end of each round; or cosine, or constant
posterior_targets: auto # average the target over the batch's data points, where that is exact

conditional: false
label_dropout: 0.1
guidance: 1.0 # when sampling; 1 is plain conditional sampling
autoguidance: 1.0 # away from round 1's weights early in training; 1 is none

reflow:
  rounds: 1
  steps: 5000
  pairs: 200000
  lr_scale: 1.0 # of optimizer.lr
  huber: 0.0 # c of the pseudo-Huber loss; 0 is the squared error
  real_share: 0.0 # of the pairs, made by inverting real data
  guidance: 1.0 # of round 1, as it makes round 2's pairs
  time: null
  objective: null
sampling_scheduler: null

distill:
  k: 0 # end with a model of k Euler steps; 0 is no distillation
  objective: pairs # regress on the teacher's; or matching, of its distribution
  steps: ${reflow.steps}
  pairs: ${reflow.pairs}
  huber: ${reflow.huber}
  robust: false # the log of the absolute error, in place of the squared or pseudo-Huber loss
  matching:
    _target_: rectiflow.flows.Matching
    adversarial: 4.0 # the weight of the discriminator's gradient
    pace: 0.3 # the student's learning rate, as a share of the critic's

evaluation:
  during: 1 # quick evaluations within each round
  reference: 50000 # training images that samples are scored against
  batch_size: null # per network call; null suits the device

likelihood: # only in `rectiflow evaluate`
  _target_: rectiflow.training.callbacks.Likelihood
  samples: 2048

metric: null # what a job returns to an optimising sweeper; null suits the data

hydra:
  run:
    dir: runs/${oc.env:RECTIFLOW_FOLDER}
  sweep:
    dir: runs/${oc.env:RECTIFLOW_FOLDER}
  output_subdir: null
  job:
    chdir: false
  callbacks:
    sweep:
      _target_: rectiflow.cli.sweep.Sweep
