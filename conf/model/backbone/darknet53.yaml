_target_: shipdet.models.backbones.darknet.Darknet53
