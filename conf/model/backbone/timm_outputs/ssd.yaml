extra_channels: [512, 256, 256]
input_size_px: 300
