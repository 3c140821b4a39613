# @package _global_
# Three rounds on eight Gaussians, at global batch 1,024. About half a minute on two cores.
reflow:
  rounds: 3
