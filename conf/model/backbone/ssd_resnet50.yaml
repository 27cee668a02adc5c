_target_: shipdet.models.backbones.resnet.SsdResNet50
input_size_px: 300  # independent of budget.image_size
