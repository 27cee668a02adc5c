# @package _global_
defaults:
  - override /augment: crops
  - override /optim: muon
  - override /refiner: hull

recipe:
  epochs: 300
  select: mAP50_95
  cpu:
    image_size: auto
    learning_rate: 0.006
