# @package _global_
defaults:
  - override /data: eight_gaussians
