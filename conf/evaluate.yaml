defaults:
  - _self_
  - data: null  # null: the run's own data
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a finished run's directory
detector: null  # instead of a run: overhead, shore or a file from `shipdet export`
split: test  # train, val, test or all
data:
  root: null  # alone, the current location of the run's dataset
tta: null  # true: also detect in each mirror image, and merge the detections
tile_size: auto  # pixels; auto: tile the scenes that need it; null: resize whole images

# null keeps the model's stored value.
budget:
  image_size: null  # pixels on the long side of the network's input
decode:
  confidence: null  # the lowest score that counts towards AP
  overlap: null  # the IoU threshold of non-maximum suppression

hydra:
  run:
    dir: .
  output_subdir: null
