# Any timm model that has a feature map at each of `strides`.
defaults:
  - _self_
  - optional timm_outputs@_here_: ${model}  # the models that need other feature maps

_target_: shipdet.models.backbones.timm_backbone.TimmBackbone
name: resnet18.a1_in1k
pretrained: true  # start from timm's weights, which are downloaded once
strides: [8, 16, 32]
