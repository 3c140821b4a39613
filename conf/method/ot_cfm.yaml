# @package _global_
defaults:
  - override /coupling: ot

path:
  sigma: 0.1
