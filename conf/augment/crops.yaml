# Keel's: small crops near ships, so that little compute is spent on open water.
defaults:
  - none
  - _self_

crop: ${oc.select:budget.crop,0.6}
flip: true
rotate: ${model.oriented}
scale: 0.3
color:
  - {_target_: albumentations.RandomBrightnessContrast, brightness_limit: 0.15, contrast_limit: 0.2, p: 0.7}
  - {_target_: albumentations.HueSaturationValue, hue_shift_limit: 5, sat_shift_limit: 25, val_shift_limit: 0, p: 0.2}
