# @package _global_
defaults:
  - override /optimizer: muon
  - override /features: dinov2
  - override /recipe: small_images
  - override /network: unet

data:
  _target_: rectiflow.data.folder.Folder
  path: ???
  size: 32 # or [height,width]; images are cropped to that shape, then resized
  channels: null # 1, 3 or 4; null is 3, unless all have four, or are deep and grey
  bits: null # the files' own depth; or 8, for a quarter of the cache
  flip: false
  condition: null # a folder of paired images that will be given; or mask, for inpainting
