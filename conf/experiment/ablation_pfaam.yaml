# @package _global_
# YOLOSeaShip's Table 2.
defaults:
  - override /data: seaships
  - override /budget: paper

name: ablation_pfaam
data:
  split: random
  fractions: [0.6, 0.2, 0.2]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      model: yolov7_tiny,yolov7_tiny_pconv,yoloseaship
