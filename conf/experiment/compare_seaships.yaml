# @package _global_
# YOLOSeaShip's Table 4, and Keel.
defaults:
  - override /data: seaships
  - override /budget: paper

name: compare_seaships
data:
  split: random
  fractions: [0.6, 0.2, 0.2]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      model: faster_rcnn,mask_rcnn,ssd,yolov3,yolov5,yolov7,yoloseaship,keel
