_target_: shipdet.models.backbones.elan.ElanBackbone
block:
  _target_: shipdet.models.blocks.elan.ELAN
  _partial_: true
  first: conv  # conv, pconv or faster
  second: conv
