import cv2
import numpy as np
import pytest
import torch

from shipdet.inference.refinement import extract_box_crops
from shipdet.models.structures import CellPredictions, Targets
from shipdet.training.hard_negatives import crop_boxes, mine_refiner_examples


def test_device_crops_match_inference_crops(rng):
    images = np.stack(
        [cv2.resize(noise, (256, 192)) for noise in rng.integers(256, size=(2, 12, 16, 3), dtype=np.uint8)]
    )
    boxes = np.dstack([rng.uniform(80, 110, (2, 3, 2)), rng.uniform(20, 60, (2, 3, 2)), rng.uniform(-1.5, 1.5, (2, 3))])
    expected = np.concatenate([extract_box_crops(*pair) for pair in zip(images, boxes, strict=True)])
    crops = crop_boxes(torch.from_numpy(images), torch.from_numpy(boxes).float())
    assert np.abs(crops.numpy() - expected).mean() < 1


def test_mining_samples_false_positives_and_matches_outside_ignored_regions():
    centers = torch.tensor([[20.0, 20], [60, 20], [20, 50], [60, 50]])
    boxes = torch.cat([centers, torch.tensor([[20.0, 10, 0]]).expand(4, -1)], dim=1)
    predictions = CellPredictions(boxes[None], torch.zeros(1, 4, 1), centers)
    label = torch.tensor([[20.0, 20, 25, 10, 0]])
    ignored_boxes = torch.tensor([[40.0, 50, 80, 20, 0]])
    targets = Targets(label, torch.tensor([0]), torch.tensor([0]), None, ignored_boxes, torch.tensor([0]))
    images = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)
    images[:, :36, 40:] = 200
    crops, outputs = mine_refiner_examples(images, predictions, targets)
    assert crops[:, 32, 80, 0].tolist() == pytest.approx([200, 0], abs=0.01)
    assert outputs[0, 5] == 0
    assert outputs[1].tolist() == pytest.approx([0, 0, np.log(1.25), 0, 0, 0.8], abs=1e-5)
