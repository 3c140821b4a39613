# @package _global_
defaults:
  - override /recipe: table
  - override /pair_source: streamed

data:
  _target_: rectiflow.data.streamed.Streamed
  dataset: ??? # a torch Dataset or IterableDataset, as {_target_: module.Class, ...}
  held_out: null # another; null holds out a tenth
  workers: 2 # for each training process
  classes: 0 # their number; 0 takes it from a sample
