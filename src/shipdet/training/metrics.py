"""Detection metrics as a torchmetrics `Metric`, which gathers its state from all ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from shipdet.annotations.samples import Sample
from shipdet.geometry.boxes import Array, Detections
from shipdet.metrics.evaluation import SIZE_ERROR_NAMES, compute_detection_metrics
from shipdet.metrics.matching import IOU_THRESHOLDS, MatchResults, match_detections


class DetectionMetric(Metric):
    """Precision, recall and AP by the COCO protocol. Adds size errors if the model or the labels are oriented."""

    full_state_update = False
    rows: list[Tensor]
    size_errors: list[Tensor]
    label_counts: Tensor

    def __init__(self, class_names: Sequence[str], oriented: bool, has_oriented_labels: bool = False) -> None:
        super().__init__()
        self.class_names = list(class_names)
        self.oriented = oriented
        self.with_size_errors = oriented or has_oriented_labels
        # The list states hold 1-D tensors, because a rank without images contributes an empty 1-D tensor.
        self.add_state("rows", [], "cat")
        self.add_state("size_errors", [], "cat")
        self.add_state("label_counts", torch.zeros(len(class_names), dtype=torch.long), "sum")

    def update(self, detections: Detections, sample: Sample) -> None:
        """Add one image's detections, scored against the labels and ignored regions of `sample`."""
        matches = match_detections(detections, sample, len(self.class_names), self.oriented)
        self.rows.append(self._to_tensor(matches.rows.ravel()))
        self.size_errors.append(self._to_tensor(matches.size_errors.ravel()))
        self.label_counts += self._to_tensor(matches.label_counts).long()

    def _to_tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def compute(self) -> dict[str, Tensor]:
        matches = MatchResults(
            dim_zero_cat(self.rows).cpu().numpy().reshape(-1, 2 + len(IOU_THRESHOLDS)),
            dim_zero_cat(self.size_errors).cpu().numpy().reshape(-1, len(SIZE_ERROR_NAMES)),
            self.label_counts.cpu().numpy(),
        )
        metrics = compute_detection_metrics(matches, self.class_names, self.with_size_errors)
        return {name: torch.tensor(value) for name, value in metrics.items()}
