# @package _global_
defaults:
  - override /prediction: noise
network:
  _target_: rectiflow.networks.Diffusers
  name: google/ddpm-cifar10-32 # or a local folder
steps: 0 # Round 1 is the pretrained model as it is.
optimizer:
  lr: 2.0e-4
