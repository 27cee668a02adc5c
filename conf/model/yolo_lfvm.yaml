defaults:
  - yolov8n_obb_mnv3_akconv
  - _self_

name: yolo_lfvm
neck:
  block:
    _target_: shipdet.models.blocks.repghost.C2fRepGhost
    _partial_: true
    bottleneck_ratio: 0.5  # intermediate channels, as a fraction of the bottleneck's
    se_ratio: 0.25  # 0: no squeeze-and-excitation
