seed: 0
steps: 10
batch_size: 8
ema: 0.999
lr_schedule:
  warmup: 50
  decay: linear
posterior_targets: auto
conditional: true
label_dropout: 0.1
guidance: 1.5
reflow:
  rounds: 1
  steps: 4000
  pairs: 100
  lr_scale: 0.5
  huber: 0.0
  real_share: 0.0
  guidance: 1.0
  time: null
  objective: null
  sampler:
    _target_: rectiflow.flows.Midpoint
    steps: 4
    warp: 1.0
sampling_scheduler: null
distill:
  k: 0
  steps: 4000
  pairs: 100
  huber: 0.0
  robust: false
evaluation:
  during: 0
  reference: 10000
  batch_size: null
likelihood:
  _target_: rectiflow.training.callbacks.Likelihood
  samples: 8
metric: null
source:
  _target_: rectiflow.flows.Normal
path:
  _target_: rectiflow.flows.Interpolant
  sigma: 0.0
scheduler:
  _target_: rectiflow.flows.Linear
coupling:
  _target_: rectiflow.flows.Independent
time:
  _target_: rectiflow.flows.Uniform
objective:
  _target_: rectiflow.flows.CFM
sampler:
  _target_: rectiflow.flows.Midpoint
  steps: 4
  warp: 1.0
optimizer:
  _target_: rectiflow.training.optimizers.Muon
  lr: 0.008
  betas:
  - 0.9
  - 0.99
  weight_decay: 0.0
  fused: true
trainer:
  devices: 1
  accelerator: auto
  precision: float32
  compile: auto
  cuda_graph: false
  clip: 1.0
  accumulate: 1
  log_every: 100
  checkpoint_seconds: 120
callbacks:
  loss:
    _target_: rectiflow.training.callbacks.HeldOutLoss
    samples: 64
    quick: 512
  field_error:
    _target_: rectiflow.training.callbacks.FieldError
    samples: 64
    quick: 2048
  straightness:
    _target_: rectiflow.training.callbacks.Straightness
    samples: 64
    quick: 32
    steps: 4
  w2:
    _target_: rectiflow.training.callbacks.Wasserstein
    samples: 64
    quick: 256
    steps:
    - 1
    - 2
    - 4
    - 8
  fid:
    _target_: rectiflow.training.callbacks.FID
    samples: 16
    quick: 128
    steps:
    - 1
  pictures:
    _target_: rectiflow.training.callbacks.Pictures
    samples: 4
    quick: 512
    steps: []
features:
  _target_: rectiflow.metrics.classifier.Classifier
  steps: 5
logger:
  _target_: rectiflow.training.journal.Logger
prediction:
  _target_: rectiflow.flows.VelocityPrediction
network:
  _target_: rectiflow.networks.UNet
  channels:
  - 4
  blocks: 1
  attention: []
  patch: 2
  dropout: 0.0
data:
  _target_: rectiflow.data.folder.Folder
  path: data/images
  size: 8
  channels: 1
  flip: false
