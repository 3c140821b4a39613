# @package _global_
# Reflow from the pretrained google/ddpm-cifar10-32, with U-shaped times and a pseudo-Huber loss.
# Global batch 256. Cost: 26M images, and 1M pairs of 25 GB. Not run to the end.
defaults:
  - override /reflow.time: u_shaped
  - override /optimizer: adamw
  - override /network: diffusers
  - override /recipe: large_images
  - override /data: cifar10

batch_size: 256
reflow:
  rounds: 2
  steps: 100000
  pairs: 1000000
  lr_scale: 1.0
  huber: 0.01
