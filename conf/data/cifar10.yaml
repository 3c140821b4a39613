# @package _global_
defaults:
  - override /optimizer: muon
  - override /features: inception
  - override /recipe: large_images
  - override /network: unet

data:
  _target_: rectiflow.data.named.CIFAR10
  root: null # null is $RECTIFLOW_DATA, or else the cache folder
  flip: true
  condition: null # or mask, for inpainting
