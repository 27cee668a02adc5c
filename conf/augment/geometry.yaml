# Flip, rotation and scale, all exact. A horizontal flip and a rotation by 180° give a vertical flip.
defaults:
  - none
  - _self_

flip: true
rotate: true
scale: 0.3
shift: 0.1
