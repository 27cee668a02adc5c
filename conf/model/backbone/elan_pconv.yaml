defaults:
  - elan
  - _self_

block:
  first: faster
  second: faster
