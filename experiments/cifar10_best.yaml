# @package _global_
# Our best guess for one GPU: Muon, logit-normal times, the improved reflow, then distillation.
# Global batch 256. Cost: 77M images, and twice 1M pairs of 25 GB. Not run to the end.
defaults:
  - override /time: logit_normal
  - override /reflow.time: u_shaped
  - override /recipe: large_images
  - override /data: cifar10

network:
  channels: [128, 256, 256]
  blocks: 3
  attention: [1, 2]
  patch: 1
  dropout: 0.2
steps: 150000
batch_size: 256
optimizer:
  lr: 1.5e-3
  weight_decay: 0.02
reflow:
  rounds: 2
  steps: 100000
  pairs: 1000000
  huber: 0.01
  real_share: 0.05
distill:
  k: 1
  steps: 50000
