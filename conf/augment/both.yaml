# Box-safe and exact geometry together.
defaults:
  - box_safe
  - _self_

flip: true
rotate: true
scale: 0.3
shift: 0.1
