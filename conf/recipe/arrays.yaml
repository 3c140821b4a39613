# @package _global_
# For series, fields and volumes. Measurements are often smooth, so it dwells near the data.
defaults:
  - override /time: power
  - override /optimizer: muon

steps: 2000
batch_size: 32
time:
  power: 2
optimizer:
  lr: 8.0e-3
sampler:
  steps: 16
  warp: 2
reflow:
  steps: 2000
  pairs: 20000
  lr_scale: 0.5
  sampler:
    steps: 12
    warp: 2
callbacks:
  loss: {samples: up to 4096, quick: up to 512}
  straightness: {samples: up to 256, quick: 0, steps: 16}
  w2: {samples: up to 512, quick: 0}
  spectrum: {samples: up to 512}
likelihood:
  samples: 64
