_target_: shipdet.models.backbones.yolo_nano.Yolo6Backbone
