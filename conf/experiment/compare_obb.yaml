# @package _global_
# YOLO-LFVM's Table 3, and Keel.
defaults:
  - override /data: dalian
  - override /budget: paper

name: compare_obb
data:
  split: random
  fractions: [0.8, 0.1, 0.1]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      model: yolov6n_obb,yolov8n_obb,yolov10n_obb,yolo11n_obb,yolo_lfvm,keel
