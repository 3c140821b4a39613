# @package _global_
data:
  _target_: rectiflow.data.toy.Moons
  size: ${if:${oc.select:coupling.neighbours,null},10000,200000} # fewer for semidiscrete OT
  noise: 0.05
  scale: 2.0
  shift: [-1.0, 0.0]
