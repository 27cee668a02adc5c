# Still images made to look like drone footage. For oriented models.
_target_: shipdet.data.augmentation.flight.FlightAugmentation
oriented: ${model.oriented}
crop: 0.8  # the side of a training image, as a fraction of budget.image_size
grid_probabilities: [0.4, 0.45, 0.15]  # of a mosaic of 1, 2×2 and 3×3 images
# Relative to an image that fits the input, or to its median vessel at 32 px if that takes more of its pixels.
scale_range: [0.7, 2.2]  # an n×n mosaic divides them by n and √n
tilt_probability: 0.3  # of a perspective warp of a nadir image
max_tilt_deg: 50
oblique_sources: []  # names in data.source.folders whose images are never rotated, tilted or pasted into
paste: null  # a shipdet.data.augmentation.hull_pasting.HullPaster
color:
  - {_target_: shipdet.data.augmentation.lighting.SunGlint, p: 0.06}
  - {_target_: albumentations.RandomBrightnessContrast, brightness_limit: 0.18, contrast_limit: 0.3, p: 0.7}
  - {_target_: albumentations.HueSaturationValue, hue_shift_limit: 14, sat_shift_limit: 35, val_shift_limit: 0, p: 0.4}
  - {_target_: shipdet.data.augmentation.lighting.Dusk, p: 0.12}
  - {_target_: shipdet.data.augmentation.fog.Fog, density: [0.1, 0.4], p: 0.05}
  - {_target_: albumentations.ToGray, p: 0.04}
  - {_target_: albumentations.GaussianBlur, sigma_limit: [0.4, 1.3], p: 0.12}
  - {_target_: albumentations.MotionBlur, blur_limit: [3, 5], p: 0.05}
  - {_target_: albumentations.ImageCompression, quality_range: [25, 80], p: 0.15}
