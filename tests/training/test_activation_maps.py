import numpy as np
import pytest
import torch
from torch import nn

from shipdet.annotations.reader import read_dataset
from shipdet.config import compose_config, instantiate_config
from shipdet.io.images import read_image
from shipdet.models.structures import Predictions
from shipdet.training.activation_maps import PANEL_SIZE_PX, draw_activation_panel, write_activation_maps


class RedSquareNetwork(nn.Module):
    """Scores each 8-pixel cell by its red channel. The green channel is a strong feature that no score uses."""

    def __init__(self):
        super().__init__()
        self.align = nn.ModuleList([nn.Identity()])

    def forward(self, images):
        features = self.align[0](nn.functional.avg_pool2d(images.permute(0, 3, 1, 2) / 255, 8))
        logits = 6 * features[:, 0].flatten(1)[..., None] - 5
        return Predictions(torch.zeros(*logits.shape[:2], 5), logits)


def test_map_peaks_on_the_feature_that_the_score_uses():
    image = np.zeros((72, 128, 3), np.uint8)  # letterboxing adds 12 rows above it
    image[12:28, 88:104, 0] = 255
    image[44:60, 16:32, 1] = 255
    red_channel = draw_activation_panel(RedSquareNetwork(), image, 128)[..., 0]
    rows, columns = np.nonzero(red_channel > 200)
    assert np.multiply([columns.mean(), rows.mean()], 128 / PANEL_SIZE_PX) == pytest.approx([96, 20], abs=1)
    assert red_channel[:, : PANEL_SIZE_PX // 2].max() < 10


@pytest.mark.parametrize("model", ["keel", "yoloseaship"])
def test_maps_are_written_without_changing_the_network(synthetic_dataset, tmp_path, model):
    network = instantiate_config(compose_config(f"model={model}").model, classes=3)
    write_activation_maps(network, read_dataset(synthetic_dataset).samples[:2], 64, tmp_path)
    assert read_image(tmp_path / "activation-maps.jpg").shape[1] > 2 * PANEL_SIZE_PX
    assert network.training
    assert all(parameter.grad is None for parameter in network.parameters())
