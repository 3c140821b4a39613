# @package _global_
defaults:
  - override /path: gaussian

path:
  sigma_min: 0.1
