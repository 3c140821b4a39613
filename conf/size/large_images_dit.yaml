# @package _global_
network:
  width: 384
  depth: 12
  patch: 2
  dropout: 0.1
