# @package _global_
# Two rounds on all of MNIST, at global batch 32.
defaults:
  - override /reflow.time: u_shaped
  - override /data: mnist

steps: 9000
reflow:
  rounds: 2
  steps: 6000
  pairs: 40000
  huber: 0.01
