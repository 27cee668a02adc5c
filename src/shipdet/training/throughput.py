"""Inference throughput, reported as `fps` in result tables."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch

from shipdet.data.loading.datasets import EvaluationDataset, LetterboxedSample
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD
from shipdet.inference.pipeline import postprocess_batch
from shipdet.inference.postprocessing import Decoder
from shipdet.models.complexity import REFERENCE_SIZE_PX
from shipdet.models.detector import DetectorNetwork

MAX_IMAGES = 50
MAX_DURATION_S = 1.5


@torch.no_grad()
def measure_detection_fps(
    network: DetectorNetwork, decoder: Decoder, images: EvaluationDataset, device: torch.device
) -> float:
    """Return the median frames per second from a letterboxed image to its confident detections.

    The network is fused, and runs in float32 with batch size 1.
    """
    fused_network = network.create_fused_copy().to(device)
    decoder = replace(decoder, confidence=CONFIDENCE_THRESHOLD)

    def detect_frame(frame: LetterboxedSample) -> None:
        predictions = fused_network(torch.from_numpy(frame.scene.image)[None].to(device))
        boxes = predictions.boxes.cpu().numpy()
        scores = predictions.compute_scores().cpu().numpy()
        postprocess_batch(decoder, boxes, scores, [frame.letterbox], [frame.original], fused_network.refine)

    return _measure_call_rate(detect_frame, (images[index % len(images)] for index in range(MAX_IMAGES)))


@torch.no_grad()
def measure_forward_fps(network: DetectorNetwork) -> float:
    """Return the median frames per second of the forward pass at 640×640. Requires no trained weights or data."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    fused_network = network.create_fused_copy().to(device)
    image = torch.randint(256, (1, REFERENCE_SIZE_PX, REFERENCE_SIZE_PX, 3), dtype=torch.uint8, device=device)
    return _measure_call_rate(lambda batch: fused_network(batch).compute_scores().cpu(), [image] * MAX_IMAGES)


def _measure_call_rate[Item](function: Callable[[Item], object], items: Iterable[Item]) -> float:
    durations_s: list[float] = []
    for item in items:
        start_time_s = time.perf_counter()
        function(item)
        durations_s.append(time.perf_counter() - start_time_s)
        if len(durations_s) >= 4 and sum(durations_s[1:]) > MAX_DURATION_S:
            break
    return 1 / statistics.median(durations_s[1:])  # the first call is a warm-up that compiles kernels
