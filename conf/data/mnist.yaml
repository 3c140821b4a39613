# @package _global_
defaults:
  - override /optimizer: muon
  - override /time: logit_normal
  - override /reflow.time: u_shaped
  - override /features: classifier
  - override /recipe: small_images
  - override /network: unet

data:
  _target_: rectiflow.data.named.MNIST
  root: null # null is $RECTIFLOW_DATA, or else the cache folder
  flip: false
  condition: null # or mask, for inpainting
# Digits are all shape, which is decided at the noisy times. Photographs lose by both of these.
autoguidance: 2.0
time:
  mean: -0.6
