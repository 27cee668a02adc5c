"""Backbones. Each returns feature maps at strides 8, 16 and 32, and lists their channel counts in `channels`."""
