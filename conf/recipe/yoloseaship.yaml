# @package _global_
# What the YOLOSeaShip paper says of training.
defaults:
  - override /augment: mosaic
  - override /optim: adam

recipe:
  epochs: 300
  select: loss
