# YOLO11n-OBB.
defaults:
  - yolov8n_obb
  - override backbone: yolo11n
  - _self_

name: yolo11n_obb
neck:
  block:
    _target_: shipdet.models.blocks.c3.C3k2
    _partial_: true
  last_block:
    _target_: shipdet.models.blocks.c3.C3k2
    _partial_: true
    nested: true
head:
  separable: true
