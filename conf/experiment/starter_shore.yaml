# @package _global_
# The `shore` starter.
defaults:
  - override /data: seaships
  - override /model: keel

name: starter_shore
data:
  split: predefined
  fractions: [0.84, 0.08, 0.08]
optim:
  pretrained_rate: 0.3
budget:
  views: 64000
  image_size: 416
  batch_size: 16
  validations: 6
