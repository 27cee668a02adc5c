# @package _global_
# YOLO-LFVM's section 5.1: length and beam from axis-aligned boxes, and from oriented ones.
defaults:
  - override /data: dalian
  - override /model: keel
  - override /budget: paper

name: ablation_boxes
data:
  from_above: true  # with data=demo, both rows get the same harbours
  split: grouped
  fractions: [0.7, 0.1, 0.2]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.split_seed: 0,1,2
      model.oriented: false,true
