"""Charts of the test predictions, which require the data set's labels."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from shipdet.analysis.exhibits.chart import Chart, add_legend, add_subplots, get_line_style
from shipdet.analysis.sweep import Sweep
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array
from shipdet.metrics.average_precision import compute_precision_recall_curve, interpolate_precision
from shipdet.metrics.error_analysis import ScoredImage
from shipdet.metrics.evaluation import iterate_class_rows
from shipdet.metrics.matching import IGNORED, assign_detections, concatenate_matches

RECALL_LEVELS = np.linspace(0, 1, 101)
MAX_CLASS_PANELS = 11
MAX_ANNOTATED_CLASSES = 12  # in a larger confusion matrix, the counts do not fit in the cells


def compute_precision_curves(scored_images: Sequence[ScoredImage]) -> dict[int, Array]:
    """Return each labeled class's interpolated precision at RECALL_LEVELS, at IoU 0.5."""
    matches = concatenate_matches([image.matches for image in scored_images])
    precisions = {}
    for class_index, row_indices in iterate_class_rows(matches):
        curve = compute_precision_recall_curve(matches.rows[row_indices, 2], matches.label_counts[class_index])
        precisions[class_index] = interpolate_precision(curve, RECALL_LEVELS)
    return precisions


def _average_curves(curves: list[Array]) -> Array:
    return np.mean(curves, axis=0)


def _select_curves(curves_by_run: list[dict[int, Array]], class_index: int | None) -> list[Array]:
    """Return the curve of `class_index` for each run that has one. None selects each run's mean over its classes."""
    if class_index is None:
        return [_average_curves(list(curves.values())) for curves in curves_by_run]
    return [curves[class_index] for curves in curves_by_run if class_index in curves]


def plot_precision_recall(sweep: Sweep) -> Chart:
    """Plot each variant's precision-recall curves at IoU 0.5, for all classes together and for each class."""
    curves_by_variant = {
        name: [compute_precision_curves(sweep.prediction_cache.score_images(run)) for run in runs]
        for name, runs in sweep.require_finished().items()
    }
    class_indices = sorted({class_index for runs in curves_by_variant.values() for run in runs for class_index in run})
    panel_classes = [None, *class_indices[:MAX_CLASS_PANELS]] if len(class_indices) > 1 else class_indices

    def draw_chart(figure: Figure) -> None:
        all_axes = add_subplots(figure, len(panel_classes), 4, 1.8 if len(panel_classes) > 2 else 3.2)
        for axes, class_index in zip(all_axes, panel_classes, strict=True):
            for index, runs in enumerate(curves_by_variant.values()):
                curves = _select_curves(runs, class_index)
                if curves:
                    precisions = _average_curves(curves)
                    axes.plot(
                        RECALL_LEVELS, precisions, markevery=(5 + index, 20), markersize=3, **get_line_style(index)
                    )
            axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
            axes.set_title("all classes" if class_index is None else sweep.class_names[class_index])
        add_legend(figure, curves_by_variant)

    note = "At IoU 0.5, averaged over each variant's runs. The area under a curve is its AP50."
    if len(class_indices) > MAX_CLASS_PANELS:
        note += f" Only the first {MAX_CLASS_PANELS} classes have a panel."
    return Chart("precision-recall", "Precision against recall", note, draw_chart, sweep.context.warning)


def compute_confusion_matrix(scored_images: Sequence[ScoredImage]) -> Array:
    """Return the confusion matrix, with shape (class_count + 1, class_count + 1), from class-agnostic matching.

    Rows are labels and columns are confident predictions. The last row and the last column are the background.
    """
    class_count = scored_images[0].class_count
    counts = np.zeros((class_count + 1, class_count + 1), int)
    for image in scored_images:
        sample = image.sample
        detections = image.detections[image.is_confident]
        label_indices, outcomes = assign_detections(
            detections, sample, image.oriented, class_agnostic=True, protocol=image.protocol
        )
        is_counted = outcomes[:, 0] != IGNORED
        matches = label_indices[is_counted, 0]
        row_indices: Array = np.append(sample.classes, class_count)[matches]  # -1 selects the background
        column_indices: Array = detections.classes[is_counted]
        np.add.at(counts, (row_indices, column_indices), 1)
        matched_indices: Array = matches[matches >= 0]
        missed_classes: Array = np.delete(sample.classes, matched_indices)
        missed_counts: Array = np.bincount(missed_classes, minlength=class_count)
        counts[:-1, -1] += missed_counts
    return counts


def plot_confusion_matrix(sweep: Sweep) -> Chart:
    """Plot each variant's confusion matrix, summed over its runs."""
    class_count = len(sweep.class_names)
    matrices: dict[str, Array] = {}
    for name, runs in sweep.require_finished().items():
        run_matrices = [compute_confusion_matrix(sweep.prediction_cache.score_images(run)) for run in runs]
        matrices[name] = np.sum(run_matrices, axis=0)
    column_count = min(2 if class_count > 2 else 3, len(matrices))
    panel_height = min(1.3 + 0.22 * class_count, 4)
    if column_count == 1:
        panel_height *= 1.4

    def draw_chart(figure: Figure) -> None:
        all_axes = add_subplots(figure, len(matrices), column_count, panel_height)
        figure.set_figheight(figure.get_figheight() + 0.6)  # space for the rotated tick labels
        for index, (axes, (name, counts)) in enumerate(zip(all_axes, matrices.items(), strict=True)):
            row_totals: Array = counts.sum(axis=1, keepdims=True)
            row_totals[-1] = counts[:, :-1].sum()  # the background row is relative to all detections
            fractions: Array = counts / row_totals.clip(1)
            axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
            for row, column in np.argwhere(counts).tolist() if class_count <= MAX_ANNOTATED_CLASSES else ():
                text_color = "white" if fractions[row, column] > 0.55 else "black"
                axes.text(column, row, counts[row, column], ha="center", va="center", color=text_color, fontsize=7)
            axes.set(title=name, xticks=[], yticks=[])
            if index % column_count == 0:
                axes.set_yticks(range(class_count + 1), [*sweep.class_names, "no ship"])
                axes.set_ylabel("Labeled")
            if index >= len(all_axes) - column_count:
                axes.set_xticks(range(class_count + 1), [*sweep.class_names, "missed"], rotation=35, ha="right")
                axes.set_xlabel("Predicted")

    note = (
        f"Detections with a score from {CONFIDENCE_THRESHOLD}, matched at IoU 0.5, summed over each variant's runs. "
        "The shade is the fraction of the row's labels, and in the last row the fraction of all detections."
    )
    return Chart("confusion", "Confusion matrix", note, draw_chart, sweep.context.warning)
