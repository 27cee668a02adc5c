# Hydra's Optuna sweeper, set to maximize the validation mAP. The sampler is seeded, so that a repeated command
# proposes the same trials, and reuses the runs that have finished.
defaults:
  - sampler: tpe
  - _self_

_target_: hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper
sampler:
  seed: 0
direction: maximize
n_trials: 20
n_jobs: 2  # trials per batch, which may run concurrently
max_failure_rate: 0.0
storage: null
study_name: null
params: null
custom_search_space: null
