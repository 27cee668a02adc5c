# CSV logs alone.
wandb: null
