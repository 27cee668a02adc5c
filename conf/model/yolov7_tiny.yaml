defaults:
  - /recipe/yoloseaship@_global_
  - backbone: elan
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: yolov7_tiny
oriented: false
neck:
  _target_: shipdet.models.necks.pan.ElanNeck
  _partial_: true
  block:
    _target_: shipdet.models.blocks.elan.ELAN
    _partial_: true
    first: ${oc.select:model.backbone.block.first,conv}
    second: ${oc.select:model.backbone.block.second,conv}
head:
  _target_: shipdet.models.heads.anchor_based.AnchorBasedHead
  _partial_: true
  kmeans_anchors: true
loss:
  _target_: shipdet.models.losses.simota.SimOtaLoss
  box: focal_eiou  # iou, giou, diou, ciou, eiou or focal_eiou
  gamma: 0.4
  box_gain: 0.05
  object_gain: 1.0
  class_gain: 0.5
