# @package _global_
defaults:
  - override /optimizer: muon
  - override /features: classifier
  - override /recipe: small_images
  - override /network: unet

data:
  _target_: rectiflow.data.named.MNIST
  root: null # null is $RECTIFLOW_DATA, or else the cache folder
  flip: false
  condition: null # or mask, for inpainting
autoguidance: 2.0 # Colour images lose by so much: it overdoes their contrast.
