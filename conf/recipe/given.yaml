# @package _global_
# What data.condition brings with it, for a table.
defaults:
  - table
  - override /time: power

steps: 4000
