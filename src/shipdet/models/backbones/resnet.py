"""torchvision's ResNet-50, as the R-CNNs and SSD use it."""

from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet50

from shipdet.models.backbones.base import StagedBackbone
from shipdet.models.blocks.conv import Conv, fuse_batch_norms


class ResNet50(StagedBackbone):
    """Returns feature maps at strides 4, 8, 16 and 32. Residual branches are zero-initialized to train from scratch."""

    def __init__(self) -> None:
        full_model = resnet50(zero_init_residual=True)
        stem = nn.Sequential(full_model.conv1, full_model.bn1, full_model.relu, full_model.maxpool)
        super().__init__(
            stem, [full_model.layer1, full_model.layer2, full_model.layer3, full_model.layer4], (256, 512, 1024, 2048)
        )

    def fuse(self) -> None:
        fuse_batch_norms(self)


class SsdResNet50(ResNet50):
    """Returns SSD300's six feature maps: ResNet-50's third stage at stride 8, and five extra stages.

    Input images are resized to a square of side `input_size_px`.
    """

    def __init__(self, input_size_px: int = 300) -> None:
        super().__init__()
        self.input_size_px = input_size_px
        self.channels = (1024, 512, 512, 256, 256, 256)
        stage1, stage2, stage3, _ = self.stages
        for layer in stage3.modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
        self.stem = nn.Sequential(self.stem, stage1, stage2)
        self.stages = nn.ModuleList([stage3])
        map_size = -(-input_size_px // 8)
        for channels_in, channels_out, hidden in zip(
            self.channels[:-1], self.channels[1:], (256, 256, 128, 128, 128), strict=True
        ):
            # On a 1×1 feature map, stride 2 does not change the output, but gives incorrect bfloat16 gradients on a
            # CPU.
            downsample = Conv(hidden, channels_out, 3, min(map_size, 2), act="relu")
            if 2 < map_size <= 5:  # the last two stages reduce 5×5 to 3×3 and 1×1, without padding
                downsample.conv.stride = (1, 1)
                downsample.conv.padding = (0, 0)
                map_size = map_size - 2
            else:
                map_size = -(-map_size // 2)
            self.stages.append(nn.Sequential(Conv(channels_in, hidden, act="relu"), downsample))

    def fuse(self) -> None:
        fuse_batch_norms(self.stem)
        fuse_batch_norms(self.stages[0])

    def forward(self, images: Tensor) -> list[Tensor]:
        return super().forward(
            functional.interpolate(images, (self.input_size_px, self.input_size_px), mode="bilinear")
        )
