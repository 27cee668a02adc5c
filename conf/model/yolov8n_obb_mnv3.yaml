defaults:
  - yolov8n_obb
  - override backbone: mobilenetv3
  - _self_

name: yolov8n_obb_mnv3
neck:
  width: 32
