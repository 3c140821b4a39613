# @package _global_
defaults:
  - override /codec: identity

space:
  _target_: rectiflow.flows.Torus # angles in radians
