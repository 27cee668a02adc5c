"""Detection models as PyTorch modules, each composed of a backbone, a neck, a head and a loss."""
