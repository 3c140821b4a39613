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
  reference: up to 50000
callbacks:
  loss: {samples: up to 10000, quick: up to 2048}
  straightness: {samples: up to 1024, quick: up to 128}
  fid: {samples: up to 50000, quick: up to 2048}
  pictures: {samples: up to 64, quick: up to 64}
likelihood:
  samples: 1024
