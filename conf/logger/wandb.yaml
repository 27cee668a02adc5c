# CSV logs, mirrored to Weights & Biases: online with a login, else offline in the run directory.
wandb:
  project: shipdet
  entity: null
upload_images: false  # also upload six test images with their predictions
