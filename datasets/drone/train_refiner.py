"""Train a `MobileNetRefiner` on a model's own boxes in the data set that build.py writes, and export them together.

A crop costs a tenth as much as a detector's training image, so this is the cheapest way to remove false boxes.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from refiner_examples import BoxPool, mine_box_pools, sample_batch
from torch import Tensor
from torch.nn import functional

from shipdet import Detector, pretrained
from shipdet.config import compose_config, instantiate_config
from shipdet.export.exporter import export_model
from shipdet.export.sources import load_weights_source
from shipdet.inference.refinement import CORRECTION_COUNT
from shipdet.models.refiner import BaseRefiner, MobileNetRefiner
from shipdet.training.muon import Muon
from shipdet.utils.files import check_paths_absent
from shipdet.utils.logging import exit_on_input_error, track_progress

BATCH_SIZE = 192
CHUNK_COUNT = 3  # a smaller chunk's feature maps fit a CPU's cache
LEARNING_RATE = 0.004
BACKBONE_RATE = 0.4  # relative to the learning rate
WARMUP_STEP_COUNT = 30
DECAY_FRACTION = 0.7  # the last steps, over which the learning rate falls linearly
MAX_GRADIENT_NORM = 3.0
MIN_CORRECTABLE_IOU = 0.25
CORRECTION_GAINS = (2, 1.4, 4, 2, 2)  # the length matters most
DRAWN_LABEL_SOURCES = ("hrsc2016", "smallcraft")
MODEL_LABEL_WEIGHT = 0.5  # of the corrections toward the other sources' boxes, which are less precise


def compute_loss(refiner: MobileNetRefiner, crops: Tensor, targets: Tensor, label_weights: Tensor) -> Tensor:
    """Return the L1 loss of the corrections plus the cross-entropy of the IoU, whose minimum is the expected IoU."""
    corrections, iou_logits = refiner.predict_logits(crops)
    target_corrections, ious = targets.split(CORRECTION_COUNT, dim=1)
    errors = (corrections - target_corrections).abs() @ corrections.new_tensor(CORRECTION_GAINS)
    correction_loss = (errors * label_weights * (ious[:, 0] > MIN_CORRECTABLE_IOU)).mean()
    return correction_loss + functional.binary_cross_entropy_with_logits(iou_logits, ious)


def train_refiner(
    refiner: BaseRefiner | None, pools: Sequence[BoxPool], step_count: int, learning_rate: float, device: torch.device
) -> MobileNetRefiner:
    """Continue training `refiner` if it is a `MobileNetRefiner`. Otherwise, train a new one from ImageNet weights."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    if not isinstance(refiner, MobileNetRefiner):
        refiner = MobileNetRefiner()
        refiner.backbone.load_pretrained()
    refiner.fine_tuning = False
    refiner.to(device).train()
    head_parameters = [value for name, value in refiner.named_parameters() if not name.startswith("backbone.")]
    groups = [
        {"params": refiner.backbone.parameters(), "lr": BACKBONE_RATE * learning_rate},
        {"params": head_parameters},
    ]
    optimizer = Muon(groups, lr=learning_rate, weight_decay=0.02, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP_STEP_COUNT, 1, (1 - step / step_count) / DECAY_FRACTION)
    )
    for _ in track_progress(range(step_count), "Training", step_count):
        crops, targets, sources = sample_batch(pools, BATCH_SIZE, rng)
        label_weights = np.where(np.isin(sources, DRAWN_LABEL_SOURCES), 1, MODEL_LABEL_WEIGHT).astype(np.float32)
        chunks = (torch.from_numpy(values).to(device).chunk(CHUNK_COUNT) for values in (crops, targets, label_weights))
        optimizer.zero_grad()
        for chunk in zip(*chunks, strict=True):
            (compute_loss(refiner, *chunk) / CHUNK_COUNT).backward()
        torch.nn.utils.clip_grad_norm_(refiner.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        scheduler.step()
    return refiner.cpu().eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_path", type=Path, help="an .onnx file; the weights are written next to it")
    parser.add_argument("--start", default="overhead", help="a pretrained model, or a file from `export --weights`")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--learning-rate", type=float, default=LEARNING_RATE, help="lower it for a short last round")
    arguments = parser.parse_args()
    check_paths_absent(arguments.output_path, arguments.output_path.with_suffix(".safetensors"))
    weights_path = pretrained.resolve_model_path(arguments.start, ".safetensors")
    source = load_weights_source(weights_path, arguments.data_directory / "boats_nadir")
    config = compose_config("data=overhead", f"data.root={arguments.data_directory}")
    splits = instantiate_config(config.data.source).predefined_splits

    pools = mine_box_pools(Detector(weights_path.with_suffix(".onnx")), splits["train"])
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    source.network.refiner = train_refiner(
        source.network.refiner, pools, arguments.steps, arguments.learning_rate, device
    )
    source = replace(
        source,
        info=replace(source.info, length_error=None, beam_error=None, fine_tuned=False),
        calibration_samples=splits["train"],
        # The export stores their size errors, which imprecise labels would inflate.
        validation_samples=[sample for sample in splits["val"] if sample.source in DRAWN_LABEL_SOURCES],
    )
    _, metrics = export_model(source, arguments.output_path, int8=True, half=True, weights=True)
    print(metrics)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
