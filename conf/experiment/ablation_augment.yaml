# @package _global_
# YOLO-LFVM's claim that only box-safe augmentation suits oriented boxes.
defaults:
  - override /data: dalian
  - override /model: keel
  - override /refiner: none  # it turns its own crops, whatever the augmentation
  - override /budget: paper

name: ablation_augment
data:
  split: grouped
  fractions: [0.7, 0.1, 0.2]
weather:
  rain:
    - {_target_: albumentations.RandomRain, rain_type: heavy, drop_length: 20, blur_value: 3, p: 1}
  fog:
    - {_target_: shipdet.data.augmentation.fog.Fog, density: [0.5, 0.7], p: 1}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      augment: none,box_safe,geometry,both
