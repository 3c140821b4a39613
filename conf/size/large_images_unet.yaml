# @package _global_
network:
  channels: [128, 256, 256]
  blocks: 2
  attention: [1]
  patch: 1
  dropout: 0.1
