# @package _global_
# Sized for a CPU. The recipes in experiments/ are larger.
steps: 6000
batch_size: 32
# The answer to a paired image must keep its calibration.
autoguidance: ${if_paired:${oc.select:data.condition,null},1.0,1.5}
optimizer:
  lr: 8.0e-3
sampler:
  steps: 8
reflow:
  steps: 4000
  pairs: 20000
  lr_scale: 0.5
  sampler:
    steps: 6
distill:
  robust: true
evaluation:
  reference: up to 10000
callbacks:
  loss: {samples: up to 10000, quick: up to 512}
  straightness: {samples: up to 256, quick: up to 32, steps: 16}
  fid: {samples: up to 2048, quick: up to 128}
  pictures: {samples: up to 64, quick: up to 64}
likelihood:
  samples: 64
