# @package _global_
defaults:
  - override /path: bridge
  - override /coupling: sinkhorn

path:
  sigma: 0.1
