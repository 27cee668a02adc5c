_target_: shipdet.models.backbones.mobilenetv4.MobileNetV4
pretrained: true  # start from ImageNet weights, which are downloaded once
freeze: true  # keep the pretrained stem and 5×5 depthwise kernels, whose gradients are slow on a CPU
