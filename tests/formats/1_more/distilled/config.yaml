seed: 0
steps: 100
batch_size: 256
ema: 0.999
lr_schedule:
  warmup: 50
  decay: linear
posterior_targets: auto
conditional: true
label_dropout: 0.1
guidance: 1.0
reflow:
  rounds: 1
  steps: 100
  pairs: 100
  lr_scale: 1.0
  huber: 0.0
  real_share: 0.0
  guidance: 1.5
  time: null
  objective: null
  sampler:
    _target_: rectiflow.flows.Adams
    steps: 4
    warp: 1.0
sampling_scheduler: null
distill:
  k: 2
  steps: 100
  pairs: 100
  huber: 0.0
  robust: false
evaluation:
  during: 0
  reference: 50000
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
  _target_: torch.optim.AdamW
  lr: 0.01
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
    quick: 2048
  field_error:
    _target_: rectiflow.training.callbacks.FieldError
    samples: 64
    quick: 2048
  straightness:
    _target_: rectiflow.training.callbacks.Straightness
    samples: 64
    quick: 256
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
    samples: 2048
    quick: 256
    steps:
    - 1
    - 2
    - 4
    - 8
  pictures:
    _target_: rectiflow.training.callbacks.Pictures
    samples: 0
    quick: 512
    steps:
    - 1
    - 2
    - 4
features:
  _target_: rectiflow.metrics.features.Inception
  weights: null
logger:
  _target_: rectiflow.training.journal.Logger
prediction:
  _target_: rectiflow.flows.VelocityPrediction
network:
  _target_: rectiflow.networks.MLP
  width: 8
  depth: 2
  activation: silu
  input_scale: null
data:
  _target_: rectiflow.data.toy.Moons
  size: 1000
  noise: 0.05
  scale: 2.0
  shift:
  - -1.0
  - 0.0
