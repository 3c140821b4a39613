# @package _global_
# cifar10_teacher, cut down to a CPU, with DINOv2 features on few samples.
# Global batch 8. Cost: about 20 minutes on one core. Run to the end on the JPEG copy.
defaults:
  - cifar10_teacher
  - _self_
  - override /features: dinov2

batch_size: 8
optimizer:
  lr: 1.0e-4
lr_schedule:
  warmup: 20
sampler:
  steps: 5
reflow:
  steps: 400
  pairs: 768
  sampler:
    steps: 5
features:
  size: 112
evaluation:
  during: 0
  reference: 2048
callbacks:
  loss: {samples: 128}
  straightness: {samples: 16, steps: 8}
  fid: {samples: 256, steps: [1, 2, 4]}
  pictures: {samples: 36}
