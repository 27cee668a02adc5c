# YOLOv3, with YOLOv5's box code and loss, as it is usually trained today.
defaults:
  - /recipe/yoloseaship@_global_
  - backbone: darknet53
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: yolov3
oriented: false
neck:
  _target_: shipdet.models.necks.lateral_pan.Yolo3Neck
  _partial_: true
head:
  _target_: shipdet.models.heads.anchor_based.AnchorBasedHead
  _partial_: true
  implicit: false
loss:
  _target_: shipdet.models.losses.simota.SimOtaLoss
  box: ciou
  by_shape: true
