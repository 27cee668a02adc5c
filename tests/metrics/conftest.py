import numpy as np
import pytest

from shipdet.annotations.samples import Sample
from shipdet.geometry.boxes import Detections


def generate_scenes(oriented, class_count=2, difficult_fraction=0.0):
    """Return 40 pairs of detections and labels, with adjacent vessels and every type of error.

    The tests hold values that reference implementations gave for these scenes. RandomState's stream is frozen.
    """
    rng = np.random.RandomState(7)
    scenes = []
    for _ in range(40):
        count = rng.randint(1, 7)
        beams = rng.uniform(8, 90, count)
        sizes = np.column_stack([beams * rng.uniform(1, 8, count), beams])
        boxes = np.column_stack([rng.uniform(400, 700, (count, 2)), sizes, rng.uniform(-1.5, 1.5, count) * oriented])
        boxes = np.vstack([boxes, boxes[:1] * [1, 1, 0.85, 0.9, 1]])
        classes = rng.randint(class_count, size=len(boxes))
        indices = np.repeat(np.arange(len(boxes)), rng.randint(3, size=len(boxes)))
        predicted = boxes[indices]
        predicted[:, :2] += rng.normal(0, 0.15, (len(indices), 2)) * predicted[:, 3:4]
        predicted[:, 2:4] *= rng.uniform(0.8, 1.25, (len(indices), 2))
        predicted[:, 4] += rng.normal(0, 0.05, len(indices)) * oriented
        predicted = np.vstack([predicted, [*rng.uniform(400, 700, 2), 60, 20, 0]])
        predicted_classes = np.append(classes[indices], 0)
        is_confused = rng.random_sample(len(predicted)) < 0.15
        predicted_classes[is_confused] = rng.randint(class_count, size=is_confused.sum())
        is_difficult = rng.random_sample(len(boxes)) < difficult_fraction
        sample = Sample("a.jpg", None, (1100, 1100), boxes[~is_difficult], classes[~is_difficult], boxes[is_difficult])
        scenes.append((Detections(predicted, predicted_classes, rng.random_sample(len(predicted))), sample))
    return scenes


@pytest.fixture(scope="session")
def make_scenes():
    return generate_scenes
