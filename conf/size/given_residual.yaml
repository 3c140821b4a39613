# @package _global_
defaults:
  - table_residual
  - _self_

network:
  width: 128
pair_source:
  repeats: 4
