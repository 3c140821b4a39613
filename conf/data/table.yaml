# @package _global_
defaults:
  - override /recipe: table

data:
  _target_: rectiflow.data.table.TableFile
  path: ???
  test: null # a file to hold out; null holds out a tenth
  columns: null # null is every column but the label
  label: null # the column of classes
  key: null # the array of an NPZ file
  separator: null # null finds it; or comma, semicolon, tab, space
  decimal: null # null finds it; or comma, point
  header: null # null finds it; or true, false
conditional: ${if:${data.label},true,false}
