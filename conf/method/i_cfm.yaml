# @package _global_
path:
  sigma: 0.1
