# torchvision's SSD on ResNet-50.
defaults:
  - /recipe/torchvision@_global_
  - backbone: ssd_resnet50
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: ssd
oriented: false
neck:
  _target_: shipdet.models.necks.fpn.NoNeck
  _partial_: true
head:
  _target_: shipdet.models.heads.ssd.SsdHead
  _partial_: true
loss:
  _target_: shipdet.models.heads.torchvision_adapter.TorchvisionLoss
