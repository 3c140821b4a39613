# @package _global_
defaults:
  - override /source: moons
  - override /data: eight_gaussians

source: # standardised by one mean (0.375) and one spread (0.723), then times 7
  noise: 0.1
  scale: 9.682
  shift: [-3.631, -3.631]
data:
  radius: 12.0
  std: 1.5
