defaults:
  - adamw
  - _self_

optimizer:
  _target_: torch.optim.Adam
  betas: [0.9, 0.999]
  weight_decay: 0.0
