# @package model
# YOLO-LFVM's orientation-aware neck: each output of the model's own neck is resampled along the hull's axis.
align:
  _target_: shipdet.models.blocks.oriented_conv.OrientedDeformableConv
  _partial_: true
