# @package _global_
network:
  width: 64
  depth: 4
