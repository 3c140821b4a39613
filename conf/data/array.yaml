# @package _global_
defaults:
  - override /recipe: arrays
  - override /network: unet

data:
  _target_: rectiflow.data.table.ArrayFile
  path: ???
  test: null # a file to hold out; null holds out a tenth
  key: null # the array of an NPZ file
  label: null # its array of classes
conditional: ${if:${data.label},true,false}
