# YOLO-LFVM, section 2.3.
defaults:
  - none
  - _self_

color:
  - {_target_: albumentations.RandomBrightnessContrast, brightness_limit: 0.2, contrast_limit: 0.2, p: 0.7}
  - {_target_: albumentations.HueSaturationValue, hue_shift_limit: 0, sat_shift_limit: 30, val_shift_limit: 0, p: 0.3}
  - _target_: albumentations.CoarseDropout
    num_holes_range: [2, 6]
    hole_height_range: [0.02, 0.06]
    hole_width_range: [0.02, 0.06]
    p: 0.2
  - {_target_: albumentations.RandomRain, drop_length: 12, blur_value: 2, brightness_coefficient: 0.85, p: 0.1}
  - {_target_: shipdet.data.augmentation.fog.Fog, p: 0.1}
