# @package _global_
# Places on a sphere have detail at every scale, so they get more steps, and spend them near the data.
defaults:
  - override /reflow.sampler: adams
  - override /time: power
  - override /optimizer: muon

steps: ${if:${oc.select:data.sphere,null},6000,2000}
batch_size: 1024
time:
  power: ${if:${oc.select:data.sphere,null},4,1}
optimizer:
  lr: 1.0e-2
sampler:
  steps: 25
  warp: ${if:${oc.select:data.sphere,null},3,1}
reflow:
  steps: 2000
  sampler:
    steps: 20
    warp: ${if:${oc.select:data.sphere,null},3,1}
