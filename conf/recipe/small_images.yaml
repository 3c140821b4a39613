# @package _global_
# Sized for a CPU. The recipes in experiments/ are larger.
steps: 6000
batch_size: 32
optimizer:
  lr: 8.0e-3
sampler:
  steps: 16
reflow:
  steps: 4000
  pairs: 20000
  lr_scale: 0.5
  sampler:
    steps: 8
evaluation:
  reference: 10000
callbacks:
  loss: {quick: 512}
  straightness: {samples: 256, quick: 32, steps: 16}
  fid: {quick: 128}
likelihood:
  samples: 64
