_target_: shipdet.training.optimizers.OptimizerConfig
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: ${budget.learning_rate}
  weight_decay: 0.05  # on weights, not on norms or biases
  fused: true
warmup: 0.05  # the fraction of all steps
final_rate: 0.01  # the final learning rate, as a fraction of the peak
pretrained_rate: 0.2  # a pretrained backbone's fraction of the learning rate
max_gradient_norm: 10.0
