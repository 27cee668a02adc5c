# Letterboxing only. The other options extend this one.
_target_: shipdet.data.augmentation.pipeline.Augmentation
oriented: ${model.oriented}
mosaic: 0.0  # the probability that a training image is composed of four
mosaic_until: 0.85  # the fraction of the epochs after which mosaic stops
flip: false  # horizontally, with probability 0.5
rotate: false  # any angle for oriented boxes; multiples of 90° for axis-aligned ones, which keeps them exact
scale: 0.0  # sizes vary by up to a factor of 1 + scale, either way
shift: 0.0  # as a fraction of the input's size
crop: null  # train on crops, mostly near a ship, whose side is this fraction of the input's long side
color: []  # albumentations transforms that do not move boxes
