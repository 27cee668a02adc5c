# All three kinds together. Only overhead images are rotated: shore images have a fixed vertical.
defaults:
  - box_safe
  - _self_

mosaic: 0.5
flip: true
rotate: ${model.oriented}
scale: 0.3
shift: 0.1
