# @package _global_
# What data.time brings with it.
defaults:
  - override /pair_source: snapshots
  - override /coupling: ot
  - override /path: spline
  - override /optimizer: muon

steps: 2000
batch_size: 256
optimizer:
  lr: 1.0e-2
