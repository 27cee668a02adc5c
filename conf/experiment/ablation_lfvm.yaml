# @package _global_
# YOLO-LFVM's Table 2.
defaults:
  - override /data: dalian
  - override /budget: paper

name: ablation_lfvm
data:
  split: random
  fractions: [0.8, 0.1, 0.1]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      model: yolov8n_obb,yolov8n_obb_mnv3,yolov8n_obb_mnv3_akconv,yolo_lfvm
