# @package _global_
# How far scores rise with YOLOSeaShip's random split of frames, and with YOLO-LFVM's split after augmentation.
defaults:
  - override /data: seaships
  - override /model: keel
  - override /budget: paper

name: leakage
data:
  fractions: [0.7, 0.1, 0.2]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      data.split: grouped,random,augmented
