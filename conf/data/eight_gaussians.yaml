# @package _global_
data:
  _target_: rectiflow.data.toy.GaussianRing
  size: ${if:${oc.select:coupling.neighbours,null},10000,200000} # fewer for semidiscrete OT
  modes: 8
  radius: 5.0
  std: 1.0
