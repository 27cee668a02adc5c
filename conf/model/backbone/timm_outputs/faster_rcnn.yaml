strides: [4, 8, 16, 32]
