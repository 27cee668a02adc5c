defaults:
  - elan_pconv
  - _self_

attention:
  _target_: shipdet.models.blocks.pfaam.PfAAM
  _partial_: true
