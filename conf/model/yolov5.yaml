# YOLOv5l at seven eighths of its width, which is the size in YOLOSeaShip's Table 4.
defaults:
  - /recipe/yoloseaship@_global_
  - backbone: csp_darknet
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: yolov5
oriented: false
neck:
  _target_: shipdet.models.necks.lateral_pan.Yolo5Neck
  _partial_: true
  depth: ${oc.select:model.backbone.depths.0,3}
head:
  _target_: shipdet.models.heads.anchor_based.AnchorBasedHead
  _partial_: true
  expand: null
  implicit: false
loss:
  _target_: shipdet.models.losses.simota.SimOtaLoss
  box: ciou
  by_shape: true
