# Keel's crops, with YOLO-LFVM's color, cutout and weather.
defaults:
  - box_safe
  - _self_

crop: ${oc.select:budget.crop,0.6}
flip: true
rotate: ${model.oriented}
scale: 0.3
