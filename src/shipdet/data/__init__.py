"""Data sources, dataset splits, augmentation and the LightningDataModule."""
