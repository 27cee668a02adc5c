# @package _global_
# YOLOSeaShip's recipe, but chosen by mAP: these models' losses move with the regions and negatives that they sample.
defaults:
  - override /augment: mosaic
  - override /optim: adam

recipe:
  epochs: 300
  select: mAP50_95
  cpu:
    learning_rate: 0.001
