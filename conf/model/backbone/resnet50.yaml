_target_: shipdet.models.backbones.resnet.ResNet50
