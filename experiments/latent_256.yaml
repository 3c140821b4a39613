# @package _global_
# A DiT on the latents of a folder of 256-pixel images, for one GPU. Give data.path=FOLDER.
# Global batch 256. Cost: 26M images. Not run to the end.
defaults:
  - override /codec: autoencoder
  - override /time: logit_normal
  - override /recipe: large_images
  - override /network: dit
  - override /data: folder

data:
  size: 256
  channels: 3
  flip: true
steps: 100000
sampler:
  steps: 25
callbacks:
  fid: {samples: up to 10000, steps: [1, 4]}
