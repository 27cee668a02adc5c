# torchvision's Faster R-CNN on ResNet-50 with a feature pyramid.
defaults:
  - /recipe/torchvision@_global_
  - backbone: resnet50
  - _self_

_target_: shipdet.models.detector.DetectorNetwork
name: faster_rcnn
oriented: false
neck:
  _target_: shipdet.models.necks.fpn.FeaturePyramid
  _partial_: true
head:
  _target_: shipdet.models.heads.rcnn.RcnnHead
  _partial_: true
  masks: false
  box_batch_size_per_image: 512  # regions that each image trains on
  rpn_post_nms_top_n_test: 1000
loss:
  _target_: shipdet.models.heads.torchvision_adapter.TorchvisionLoss
