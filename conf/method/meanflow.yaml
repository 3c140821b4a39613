# @package _global_
# MeanFlow from scratch.
defaults:
  - override /objective: meanflow

steps: ${share:${budget},${affordable.meanflow}}
