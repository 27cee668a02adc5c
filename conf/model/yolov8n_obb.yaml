defaults:
  - /recipe/lfvm@_global_
  - backbone: csp
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: yolov8n_obb
oriented: true
neck:
  _target_: shipdet.models.necks.pan.C2fNeck
  _partial_: true
  width: 64
head:
  _target_: shipdet.models.heads.oriented.OrientedHead
  _partial_: true
  angle: sigmoid  # sigmoid or cos_sin
loss:
  _target_: shipdet.models.losses.task_aligned.TaskAlignedLoss
  box: probiou  # probiou or iou_kld
  box_gain: 7.5
  class_gain: 0.5
  distribution_gain: 1.5
  angle_gain: 1.0
