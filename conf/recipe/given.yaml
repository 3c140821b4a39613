# @package _global_
# What data.condition brings with it, for a table. Answers are narrow, so it dwells near the data.
defaults:
  - table
  - _self_

steps: ${if:${oc.select:data.sphere,null},6000,5000}
batch_size: 512
time:
  power: ${if:${oc.select:data.sphere,null},4,2}
sampler:
  steps: ${if:${oc.select:data.sphere,null},25,16}
  warp: ${if:${oc.select:data.sphere,null},3,2}
reflow:
  sampler:
    warp: ${if:${oc.select:data.sphere,null},3,2}
