_target_: shipdet.models.backbones.mobilenetv3.MobileNetV3
width: 0.25
