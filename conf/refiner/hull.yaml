# @package model
# A second look at each box, at the image's full resolution.
refiner:
  _target_: shipdet.models.refiner.Refiner
