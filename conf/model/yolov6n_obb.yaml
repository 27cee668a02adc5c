# YOLOv6n's backbone and neck under an oriented head.
defaults:
  - /recipe/lfvm@_global_
  - backbone: yolov6n
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: yolov6n_obb
oriented: true
neck:
  _target_: shipdet.models.necks.lateral_pan.Yolo6Neck
  _partial_: true
head:
  _target_: shipdet.models.heads.oriented.OrientedHead
  _partial_: true
loss:
  _target_: shipdet.models.losses.task_aligned.TaskAlignedLoss
