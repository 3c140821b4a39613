# @package _global_
# Two rounds for a CPU, with DINOv2 features.
# Global batch 32. Cost: about 12 minutes on one core. Run to the end on the JPEG copy.
defaults:
  - override /reflow.time: u_shaped
  - override /features: dinov2
  - override /recipe: small_images
  - override /data: cifar10

data:
  flip: true
steps: 4000
reflow:
  rounds: 2
  steps: 2000
  pairs: 12000
  huber: 0.01
features:
  size: 112
evaluation:
  reference: 2048
callbacks:
  fid: {samples: 512, quick: 0}
