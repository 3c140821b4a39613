# @package _global_
defaults:
  - override /optimizer: muon
  - override /features: dinov2
  - override /recipe: small_images
  - override /network: unet

data:
  _target_: rectiflow.data.folder.Folder
  path: ???
  size: 32 # images are cropped to a square, then resized
  channels: 3
  flip: false
  condition: null # a folder of paired images that will be given; or mask, for inpainting
