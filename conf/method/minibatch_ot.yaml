# @package _global_
# Exact OT on each batch.
defaults:
  - override /coupling: ot

steps: ${share:${budget},${affordable.ot}}
