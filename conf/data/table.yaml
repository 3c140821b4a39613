# @package _global_
defaults:
  - override /recipe: table
  - override /network: residual

data:
  _target_: rectiflow.data.table.TableFile
  path: ???
  test: null # a file to hold out; null holds out a tenth
  columns: null # null is every column but the label
  label: null # the column of classes
  kinds: null # null finds them; or as {zip:category}, from number, integer, category, date, ignore
  sphere: null # [latitude,longitude], in degrees
  angles: null # columns in degrees, each on a circle
  condition: null # columns that will be given, as [a,b]; or any
  time: null # the column that says which snapshot of a population a row is from
  leave_out: null # a time that is only scored
  key: null # the array of an NPZ file
  separator: null # null finds it; or comma, semicolon, tab, space
  decimal: null # null finds it; or comma, point
  header: null # null finds it; or true, false
conditional: ${if:${data.label},true,false}
