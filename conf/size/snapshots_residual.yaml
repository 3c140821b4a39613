# @package _global_
network:
  width: 128
