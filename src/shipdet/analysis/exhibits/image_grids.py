"""Image grids of data set samples with their labels, predictions and augmentations."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from hydra.errors import InstantiationException

from shipdet.analysis.exhibits.chart import ImageGrid
from shipdet.analysis.exhibits.error_tables import select_worst_images
from shipdet.analysis.sweep import Sweep
from shipdet.annotations.samples import Sample, sample_evenly
from shipdet.config import get_tile_size, instantiate_config
from shipdet.data.augmentation.pipeline import AnnotatedImage, Augmentation
from shipdet.data.tiling import create_training_tiles
from shipdet.errors import InputError
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array, Detections, convert_box_type, scale_boxes, to_corners
from shipdet.inference.letterbox import compute_input_size
from shipdet.io.images import read_image, resize_long_side
from shipdet.metrics.error_analysis import ScoredImage
from shipdet.metrics.matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, convert_for_comparison
from shipdet.visualization.activation_maps import ACTIVATION_MAPS_FILENAME
from shipdet.visualization.boxes import draw_caption, draw_outlines, draw_panel, labels_to_detections, make_image_grid

PANEL_SIZE_PX = 448  # long side of each panel, in pixels
MIN_CAPTION_HEIGHT_PX = 20
ROW_COUNT = 4
GRID_COLUMN_COUNT = 4
IGNORED_COLOR = (255, 255, 255)  # RGB; no class uses it
OUTCOME_COLORS = {TRUE_POSITIVE: (0, 200, 255), FALSE_POSITIVE: (255, 61, 61), IGNORED: (160, 160, 160)}
MISSED_COLOR = (255, 221, 0)
OUTCOME_LEGEND = "True positives are blue, false positives red, and missed labels yellow."
EMPTY_DETECTIONS = Detections(np.zeros((0, 5)), np.zeros(0, int), np.zeros(0))


def _add_status_caption(grid: Array, status: str) -> Array:
    if status:
        height_px = max(grid.shape[1] // 50, MIN_CAPTION_HEIGHT_PX)
        grid = np.pad(grid, ((0, height_px), (0, 0), (0, 0)), constant_values=255)
        draw_caption(grid[-height_px:], status, grid.shape[1], height_px)
    return grid


def draw_sample_panel(
    sample: Sample, image: Array, boxes: Detections, class_names: Sequence[str], title: str, with_scores: bool = True
) -> Array:
    """Draw `boxes` on `image`, and outline the ignored regions of `sample` in IGNORED_COLOR."""
    panel = draw_panel(image, boxes, class_names, title, PANEL_SIZE_PX, with_scores)
    outlines = to_corners(scale_boxes(sample.ignored_boxes, PANEL_SIZE_PX / max(sample.size)))
    draw_outlines(panel, outlines, [IGNORED_COLOR] * len(outlines), [""] * len(outlines))
    return panel


def draw_outcome_panel(scored_image: ScoredImage[Sample], image: Array, title: str) -> Array:
    """Draw the confident detections in OUTCOME_COLORS and the missed labels in MISSED_COLOR."""
    sample = scored_image.sample
    panel = draw_sample_panel(sample, image, EMPTY_DETECTIONS, (), title)
    missed_boxes = convert_for_comparison(sample.boxes[scored_image.is_missed], sample, scored_image.oriented)
    boxes = np.vstack([missed_boxes, scored_image.detections.boxes[scored_image.is_confident]])
    outcomes = scored_image.assignment.outcomes[scored_image.is_confident, 0]
    colors = [MISSED_COLOR] * len(missed_boxes) + [OUTCOME_COLORS[outcome] for outcome in outcomes]
    draw_outlines(panel, to_corners(scale_boxes(boxes, PANEL_SIZE_PX / max(sample.size))), colors, [""] * len(boxes))
    return panel


def _build_test_grid(
    sweep: Sweep, name: str, title: str, note: str, grid: Array, images: Sequence[ScoredImage[Sample]]
) -> ImageGrid:
    if any(len(image.sample.ignored_boxes) for image in images):
        note += " Ignored regions are outlined in white."
    return ImageGrid(name, title, note, _add_status_caption(grid, sweep.context.warning))


def _score_best_variant(sweep: Sweep) -> tuple[list[ScoredImage[Sample]], str]:
    """Return the test images of the first run of the best variant in validation, and a description of that variant."""
    best, *others = sweep.rank_variants()
    description = f"{best}, which did best on the validation images" if others else best
    return sweep.prediction_cache.score_images(sweep.finished[best][0]), description


def draw_detection_grid(sweep: Sweep) -> ImageGrid:
    """Draw test images beside their labels and detections, as in YOLOSeaShip's Figure 6."""
    scored_images, description = _score_best_variant(sweep)
    selected_images = sample_evenly([image for image in scored_images if len(image.sample.boxes)], ROW_COUNT)
    panels = []
    for scored_image in selected_images:
        sample = scored_image.sample
        draw = partial(draw_sample_panel, sample, read_image(sample.image), class_names=sweep.class_names)
        panels += [
            draw(EMPTY_DETECTIONS, title=sample.name),
            draw(labels_to_detections(sample, scored_image.oriented), title="labels", with_scores=False),
            draw(scored_image.detections[scored_image.is_confident], title="predictions"),
        ]
    note = f"Evenly spaced test images, with detections from a score of {CONFIDENCE_THRESHOLD} by {description}."
    grid = make_image_grid(panels, 3)
    return _build_test_grid(sweep, "detections", "Labels beside detections", note, grid, selected_images)


def draw_variant_comparison(sweep: Sweep) -> ImageGrid:
    """Draw the errors of every variant on the same test images, as in YOLOSeaShip's Figure 7."""
    baseline_digest = sweep.test_set_digests[sweep.require_finished()[sweep.baseline][0]]
    images_by_variant = {}
    for name, runs in sweep.finished.items():
        if comparable_runs := [run for run in runs if sweep.test_set_digests[run] == baseline_digest]:
            images_by_variant[name] = sweep.prediction_cache.score_images(comparable_runs[0])
    if len(images_by_variant) < 2:
        raise InputError("No two variants were scored on the same test images.")
    error_counts = [
        [image.missed_count + image.false_positive_count for image in images] for images in images_by_variant.values()
    ]
    panel_count = len(images_by_variant) + 1
    if panel_count <= GRID_COLUMN_COUNT:
        column_count = panel_count
        image_count = 3
    else:
        column_count = min((GRID_COLUMN_COUNT, GRID_COLUMN_COUNT - 1), key=lambda count: -panel_count % count)
        image_count = 2
    baseline_images = images_by_variant[sweep.baseline]
    panels = []
    for index in np.argsort(-np.ptp(error_counts, axis=0), kind="stable")[:image_count]:
        sample = baseline_images[index].sample
        image = read_image(sample.image)
        labels = labels_to_detections(sample, baseline_images[index].oriented)
        panels.append(draw_sample_panel(sample, image, labels, sweep.class_names, f"{sample.name}: labels", False))
        panels += [draw_outcome_panel(images[index], image, name) for name, images in images_by_variant.items()]
        panels += [np.full_like(panels[-1], 255)] * (-panel_count % column_count)
    note = f"The test images on which the variants' error counts differ most, so not typical ones. {OUTCOME_LEGEND}"
    grid = make_image_grid(panels, column_count)
    return _build_test_grid(sweep, "variants", "The variants side by side", note, grid, baseline_images)


def draw_worst_images(sweep: Sweep) -> ImageGrid:
    """Draw the true positives, false positives and misses on the test images where the best variant errs most."""
    scored_images, description = _score_best_variant(sweep)
    if not (selected_images := select_worst_images(scored_images)):
        raise InputError("The best variant has no missed ship and no false positive.")
    panels = [draw_outcome_panel(image, read_image(image.sample.image), image.sample.name) for image in selected_images]
    note = f"The images with most errors by {description}. {OUTCOME_LEGEND} Look here for wrong labels too."
    grid = make_image_grid(panels, 3)
    return _build_test_grid(sweep, "worst-images", "The worst images", note, grid, selected_images)


def find_activation_maps(sweep: Sweep) -> dict[str, Path]:
    """Return the class activation maps that each variant's first finished run saved."""
    paths = {
        name: runs[0].directory / ACTIVATION_MAPS_FILENAME
        for name, runs in sweep.finished.items()
        if name in sweep.trained_variants
    }
    return {name: path for name, path in paths.items() if path.is_file()}


def draw_activation_maps(sweep: Sweep) -> ImageGrid:
    """Stack the variants' class activation maps, one row per variant."""
    if not (paths := find_activation_maps(sweep)):
        raise InputError(f"No run has {ACTIVATION_MAPS_FILENAME}.")
    rows = [read_image(path).copy() for path in paths.values()]
    for name, row in zip(paths, rows, strict=True):
        draw_caption(row, name, 0, len(row))
    note = "LayerCAM at the head's inputs, on evenly spaced test images. Yellow regions raise the top scores most."
    return _build_test_grid(sweep, "activation-maps", "Class activation maps", note, make_image_grid(rows, 1), ())


def draw_sweep_augmentations(sweep: Sweep) -> ImageGrid:
    """Draw samples of each augmentation that the sweep uses, as in YOLO-LFVM's Figure 2."""
    variant_by_config: dict[str, str] = {}
    for name, (run, *_) in sweep.trained_variants.items():
        variant_by_config.setdefault(repr(run.config.augment), name)
    configs = {
        name if len(variant_by_config) > 1 else "training": sweep.variants[name][0].config.augment
        for name in variant_by_config.values()
    }
    first_run = next(iter(sweep.variants.values()))[0]
    samples = sweep.prediction_cache.load_samples(first_run)["train"]
    if tile_size := get_tile_size(first_run.config):
        scenes = sample_evenly([sample for sample in samples if len(sample.boxes)], GRID_COLUMN_COUNT)
        samples = create_training_tiles(scenes, tile_size)
    return draw_augmentation_grid(samples, sweep.class_names, configs)


def draw_augmentation_grid(samples: list[Sample], class_names: Sequence[str], configs: Mapping[str, Any]) -> ImageGrid:
    """Draw one image with each color effect alone, then a row of samples per named `augment` config in `configs`."""
    try:
        augmentations: dict[str, Augmentation] = {name: instantiate_config(config) for name, config in configs.items()}
    except InstantiationException as error:
        raise InputError(f"The augmentation cannot be built here: {error.__cause__ or error}") from error
    rng = np.random.default_rng(0)
    selected_samples = sample_evenly([sample for sample in samples if len(sample.boxes)], GRID_COLUMN_COUNT)
    input_size = compute_input_size((sample.size for sample in selected_samples), PANEL_SIZE_PX)

    def load_annotated_image(sample: Sample, oriented: bool) -> AnnotatedImage:
        boxes = scale_boxes(convert_box_type(sample.boxes, oriented), PANEL_SIZE_PX / max(sample.size))
        return AnnotatedImage(resize_long_side(read_image(sample.image), PANEL_SIZE_PX), boxes, sample.classes)

    def draw_augmented_panel(augmentation: Augmentation, sample: Sample, title: str) -> Array:
        def load_random_image() -> AnnotatedImage:
            return load_annotated_image(samples[rng.integers(len(samples))], augmentation.oriented)

        image, boxes, classes = augmentation(
            load_annotated_image(sample, augmentation.oriented), load_random_image, input_size, 0, rng
        )[:3]
        side_px = round(max(image.shape[:2]) * min(np.divide(input_size, image.shape[1::-1])))  # crops fill the panel
        return draw_panel(image, Detections(boxes, classes, np.ones(len(boxes))), class_names, title, side_px, False)

    identity = Augmentation(next(iter(augmentations.values())).oriented)
    effects = {
        type(effect).__name__: copy.copy(effect) for pipeline in augmentations.values() for effect in pipeline.color
    }
    panels = [draw_augmented_panel(identity, selected_samples[0], "original")] if effects else []
    for name, effect in effects.items():
        effect.p = 1
        panels.append(draw_augmented_panel(replace(identity, color=[effect]), selected_samples[0], name))
    panels += [np.full_like(panels[0], 255) for _ in range(-len(panels) % GRID_COLUMN_COUNT)]
    panels += [
        draw_augmented_panel(pipeline, sample, name)
        for name, pipeline in augmentations.items()
        for sample in (selected_samples * GRID_COLUMN_COUNT)[:GRID_COLUMN_COUNT]
    ]
    note = "The last rows are complete training samples, one row for each augmentation."
    if effects:
        note = f"One training image under each color or weather effect alone. {note}"
    return ImageGrid("augmentation", "Augmented samples", note, make_image_grid(panels, GRID_COLUMN_COUNT))
