# YOLOSeaShip's input stage: mosaic and letterbox, with the flip and scale that YOLOv7's mosaic includes.
defaults:
  - none
  - _self_

mosaic: 1.0
flip: true
scale: 0.5
shift: 0.1
