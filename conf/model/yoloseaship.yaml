defaults:
  - yolov7_tiny_pconv
  - override backbone: elan_pconv_pfaam
  - _self_

name: yoloseaship
