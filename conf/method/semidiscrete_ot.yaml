# @package _global_
# OT to the whole data set.
defaults:
  - override /coupling: semidiscrete

steps: ${share:${budget},${affordable.semidiscrete}}
