defaults:
  - yolov7_tiny
  - override backbone: elan_pconv
  - _self_

name: yolov7_tiny_pconv
neck:
  block:
    first: ${oc.select:model.backbone.block.first,faster}
    second: ${oc.select:model.backbone.block.second,faster}
