defaults:
  - /recipe/keel@_global_
  - backbone: mobilenetv4
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: keel
oriented: null  # null: as the labels are
neck:
  _target_: shipdet.models.necks.top_down.TopDownNeck
  _partial_: true
  width: 64
head:
  _target_: shipdet.models.heads.center.CenterHead
  _partial_: true
  oriented: ${model.oriented}
loss:
  _target_: shipdet.models.losses.center.CenterLoss
  class_gain: 0.5
  box_gain: 2.0
  shape_gain: 0.5
