# @package _global_
# What `make demo` trains: the `overhead` starter, fine-tuned on the three classes of the generated harbours.
defaults:
  - override /data: demo

name: demo
start: overhead
budget:
  views: 4800
  image_size: 512
  validations: 2
augment:
  crop: 0.45
