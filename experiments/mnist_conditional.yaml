# @package _global_
# One class-conditional round on MNIST, at global batch 32.
defaults:
  - override /data: mnist

conditional: true
guidance: 2.0
steps: 4000
