"""PyTorch datasets, batches and the LightningDataModule."""
