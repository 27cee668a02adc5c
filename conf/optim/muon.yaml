defaults:
  - adamw
  - _self_

optimizer:
  _target_: shipdet.training.muon.Muon
  momentum: 0.9
