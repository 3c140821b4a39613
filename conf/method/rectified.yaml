# @package _global_
reflow:
  rounds: 3
