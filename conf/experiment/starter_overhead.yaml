# @package _global_
# Continues training the `overhead` model. These settings fit two CPU cores: about 12 minutes for each epoch.
defaults:
  - override /data: overhead
  - override /model: keel
  - override /augment: flight

name: starter_overhead
start: overhead
model:
  refiner:
    mining: true
augment:
  crop: 0.625
  grid_probabilities: [0.65, 0.35]
  scale_range: [0.6, 2.0]
  oblique_sources: [seaships, boats_oblique, boats_low, background_oblique, background_low, harbor_oblique]
  paste:
    _target_: shipdet.data.augmentation.hull_pasting.HullPaster
    directory: ${data.root}/cutouts
    probability: 0.15
optim:
  pretrained_rate: 0.3
budget:
  epochs: 3
  image_size: 512
  batch_size: 32
  learning_rate: 0.004
  validations: 1
