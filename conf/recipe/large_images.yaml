# @package _global_
# Sized for one GPU.
steps: 50000
batch_size: 256
ema: 0.9995
optimizer:
  lr: 2.0e-3
lr_schedule:
  warmup: 500
reflow:
  steps: 50000
  pairs: 500000
  lr_scale: 0.5
evaluation:
  during: 4
callbacks:
  straightness: {samples: 1024, quick: 128}
  fid: {samples: 50000, quick: 2048}
likelihood:
  samples: 1024
