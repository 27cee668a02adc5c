# @package _global_
# YOLOSeaShip's Table 3.
defaults:
  - override /data: seaships
  - override /model: yoloseaship
  - override /budget: paper

name: ablation_loss
data:
  split: random
  fractions: [0.6, 0.2, 0.2]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      model.loss.box: iou,giou,diou,ciou,eiou,focal_eiou
