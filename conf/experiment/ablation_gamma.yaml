# @package _global_
# YOLOSeaShip's Figure 8. With γ = 0, Focal-EIoU is EIoU.
defaults:
  - override /data: seaships
  - override /model: yoloseaship
  - override /budget: paper

name: ablation_gamma
data:
  split: random
  fractions: [0.6, 0.2, 0.2]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      model.loss.gamma: 0.0,0.2,0.4,0.6,0.8,1.0
