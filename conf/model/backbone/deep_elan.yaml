_target_: shipdet.models.backbones.elan.DeepElanBackbone
