# YOLOv10n's backbone and neck under an oriented head, without its second, one-to-one head.
defaults:
  - yolov8n_obb
  - override backbone: yolov10n
  - _self_

name: yolov10n_obb
neck:
  last_block:
    _target_: shipdet.models.blocks.cib.C2fCIB
    _partial_: true
  last_downsample:
    _target_: shipdet.models.blocks.cib.DecoupledDown
    _partial_: true
head:
  separable: true
