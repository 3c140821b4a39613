# @package _global_
data:
  _target_: rectiflow.data.toy.SCurve
  size: ${if:${oc.select:coupling.neighbours,null},10000,200000} # fewer for semidiscrete OT
  noise: 0.05
