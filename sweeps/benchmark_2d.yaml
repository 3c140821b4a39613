# @package _global_
# The 2D benchmark of Tong et al., arXiv 2302.00482, under its authors' training protocol.
# The Gaussian path has no meaning from the moons, so those five jobs are refused.
defaults:
  - override /optimizer: adamw

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: normal_8gaussians,moons_8gaussians,normal_moons,normal_scurve
      method: i_cfm,ot_cfm,gaussian_path,schrodinger_bridge,rectified
      seed: 0,1,2,3,4

data:
  size: 10000
network: {width: 64, depth: 3, activation: selu, input_scale: 1.0}
optimizer: {lr: 1.0e-3, betas: [0.9, 0.999], weight_decay: 1.0e-5}
lr_schedule: {warmup: 0, decay: constant}
trainer: {clip: null}
ema: 0.0
keep: last
posterior_targets: false
steps: 20000
batch_size: 512
reflow: {steps: 20000, pairs: 10000, lr_scale: 1.0}
evaluation: {during: 0}
callbacks:
  straightness: {samples: 4000, steps: 100}
  w2: {samples: 4000, steps: [1]}
