# @package _global_
# torchcfm's CIFAR-10 recipe: its U-Net size, optimiser, schedule and solver.
# Global batch 128. Cost: 51M images through 35.7M parameters. Not run to the end.
defaults:
  - override /sampler: dopri5
  - override /optimizer: adamw
  - override /recipe: large_images
  - override /data: cifar10

data:
  flip: true
network:
  channels: [128, 256, 256, 256]
  blocks: 2
  attention: [1]
  patch: 1
  dropout: 0.1
steps: 400000
batch_size: 128
ema: 0.9999
optimizer:
  lr: 2.0e-4
  betas: [0.9, 0.999]
lr_schedule:
  warmup: 5000
  decay: constant
