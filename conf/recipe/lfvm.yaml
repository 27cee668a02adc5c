# @package _global_
# What the YOLO-LFVM paper says of training.
defaults:
  - override /augment: box_safe

recipe:
  epochs: 100
  select: mAP50_95
