# The full YOLOv7.
defaults:
  - /recipe/yoloseaship@_global_
  - backbone: deep_elan
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: yolov7
oriented: false
neck:
  _target_: shipdet.models.necks.pan.ElanNeck
  _partial_: true
  width: 128
  act: silu
  block:
    _target_: shipdet.models.blocks.elan.DeepELAN
    _partial_: true
    merge_all: true
  context:
    _target_: shipdet.models.blocks.pooling.DeepSPPCSPC
    _partial_: true
  downsample:
    _target_: shipdet.models.blocks.pooling.PoolAndStride
    _partial_: true
head:
  _target_: shipdet.models.heads.anchor_based.AnchorBasedHead
  _partial_: true
  expand:
    _target_: shipdet.models.blocks.repconv.RepConv
    _partial_: true
loss:
  _target_: shipdet.models.losses.simota.SimOtaLoss
  box: ciou
  object_gain: 0.7
  class_gain: 0.3
