"""Dataset validation, for `shipdet check` and before training."""
