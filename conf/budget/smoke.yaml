# Checks that a command runs. Its scores mean nothing.
defaults:
  - cpu
  - _self_

name: smoke
epochs: 2
image_size: 128
max_images: 30
