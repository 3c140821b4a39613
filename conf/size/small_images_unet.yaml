# @package _global_
network:
  channels: [24, 40, 64]
