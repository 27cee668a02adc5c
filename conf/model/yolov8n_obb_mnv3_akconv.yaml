defaults:
  - yolov8n_obb_mnv3
  - _self_

name: yolov8n_obb_mnv3_akconv
neck:
  downsample:
    _target_: shipdet.models.blocks.akconv.AKConv
    _partial_: true
    points: 3
