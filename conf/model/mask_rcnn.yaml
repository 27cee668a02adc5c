# torchvision's Mask R-CNN. Its masks are the boxes, filled in.
defaults:
  - faster_rcnn
  - _self_

name: mask_rcnn
head:
  masks: true
