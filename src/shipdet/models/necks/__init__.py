"""Necks. Each takes the backbone's channel counts, fuses its feature maps and lists its output counts in `channels`."""
