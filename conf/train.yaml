defaults:
  - _self_
  - data: seaships
  - augment: standard
  - optim: adamw
  - refiner: none
  - neck: plain
  - model: keel  # each model brings its own augmentation and optimizer; see recipe/
  - model/attention: none
  - budget: cpu
  - trainer: default
  - logger: wandb
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: train
start: null  # fine-tune: overhead, shore, a finished run, or a file from `shipdet export --weights`
resume: null  # a finished run, or its sweep directory, to continue until budget.epochs
prune: null  # with start=: remove this fraction of the channels, the least important first, and then fine-tune
early_stopping: null  # stop after this many validations in which budget.select has not improved
tile_size: auto  # pixels; larger scenes train on tiles. auto: only if the ships need it; null: resize whole images
weather: null  # also score the test images under each of these; see experiment/ablation_augment.yaml
seed: 0  # weights, image order and augmentation; data.split_seed picks the split
reuse_old_code: false  # reuse or resume a job whose config and data match but whose code has changed

decode:
  _target_: shipdet.inference.postprocessing.Decoder
  oriented: ${model.oriented}
  confidence: 0.001  # the lowest score that counts towards AP
  overlap: 0.5  # the IoU above which the lower-scoring of two boxes is suppressed

loader:
  workers: null  # null: none on a CPU, where training needs every core, and up to 8 on a GPU
  cache_gb: 2  # decoded images, per split
  step_mode: auto  # eager; graph: device augmentation and a CUDA graph; compiled: also torch.compile

launch:
  side_by_side: null  # jobs at once under -m; null: one without a GPU, and up to four on each GPU
  save_every: 1  # epochs between saves of the training state
  keep_checkpoint: true  # keep last.ckpt after the job finishes, which resume= requires

hydra:
  # No time in the name: the same command must find the same directory. Each job has a directory inside it.
  run:
    dir: runs/${name}/${data.name}-${budget.name}
  sweep:
    dir: runs/${name}/${data.name}-${budget.name}
    subdir: .
  output_subdir: null
