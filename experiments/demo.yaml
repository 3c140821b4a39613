# @package _global_
# Three rounds on eight Gaussians, at global batch 256. About a minute on two cores.
reflow:
  rounds: 3
