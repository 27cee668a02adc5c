"""Data set exploration before training."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from shipdet.analysis.exhibits import image_grids
from shipdet.analysis.exhibits.chart import Chart, ImageGrid, add_legend, add_subplots, get_line_style
from shipdet.analysis.exhibits.data_tables import (
    LEAKAGE_COLUMNS,
    LEAKAGE_TITLE,
    NEAR_DUPLICATES_NOTE,
    build_count_table,
    count_ships,
)
from shipdet.analysis.exhibits.table import Table
from shipdet.analysis.statistics.leakage import compute_leakage_fraction
from shipdet.annotations.samples import SPLITS, contains_oriented_boxes, sample_evenly
from shipdet.config import compose_config, instantiate_config, normalize_hydra_arguments
from shipdet.data.duplicates import group_near_duplicates
from shipdet.data.splits import Split, compute_image_digests, split_collection
from shipdet.errors import InputError
from shipdet.geometry.boxes import canonicalize_boxes, scale_boxes
from shipdet.io.images import read_image
from shipdet.visualization.boxes import draw_panel, labels_to_detections, make_image_grid

MAX_SCATTER_POINTS = 2000  # per class


class DatasetExplorer:
    """The data that training would use with the given `overrides`, such as "data=seaships", "data.root=/path"."""

    def __init__(self, *overrides: str) -> None:
        self.config = compose_config(*normalize_hydra_arguments(list(overrides)))
        self.collection = instantiate_config(self.config.data.source)
        self.samples = self.collection.samples
        self.class_names = self.collection.class_names
        self.has_oriented_labels = contains_oriented_boxes(self.samples)
        if self.config.model.oriented is None:
            self.config.model.oriented = self.has_oriented_labels
        self.split = self._make_split(self.config.data.split)

    def _make_split(self, method: str) -> Split:
        return split_collection(self.collection, method, self.config.data.fractions, self.config.data.split_seed)

    def tabulate_counts(self) -> Table:
        """Tabulate the number of ships per class and the number of images in each split."""
        samples_by_split = self.split.samples_by_split
        method = self.split.method
        split_counts = (
            count_ships(samples_by_split, self.class_names),
            [len(samples_by_split[split_name]) for split_name in SPLITS],
        )
        return build_count_table(
            {method: split_counts}, [f"With the {method} split, and data.split_seed={self.config.data.split_seed}."]
        )

    def draw_labeled_images(self, count: int = 8) -> ImageGrid:
        """Draw `count` evenly spaced images with their labels."""
        image_panels = [
            draw_panel(
                read_image(sample.image),
                labels_to_detections(sample, self.has_oriented_labels),
                self.class_names,
                sample.name,
                image_grids.PANEL_SIZE_PX,
                False,
            )
            for sample in sample_evenly(self.samples, count)
        ]
        return ImageGrid(
            "labels", "Labels", "Evenly spaced images.", make_image_grid(image_panels, image_grids.GRID_COLUMN_COUNT)
        )

    def plot_shapes(self) -> Chart:
        """Plot the distributions of box size, box angle and number of ships per image."""
        boxes = np.concatenate(
            [scale_boxes(canonicalize_boxes(sample.boxes), 100 / max(sample.size)) for sample in self.samples]
        )
        classes = np.concatenate([sample.classes for sample in self.samples])

        def draw_chart(figure: Figure) -> None:
            size_axes, count_axes, *angle_axes = add_subplots(figure, 3 if self.has_oriented_labels else 2, 3, 2.2)
            for class_index in range(len(self.class_names)):
                class_boxes = boxes[classes == class_index]
                plotted_boxes = class_boxes[:: len(class_boxes) // MAX_SCATTER_POINTS + 1]
                size_axes.plot(
                    plotted_boxes[:, 2],
                    plotted_boxes[:, 3],
                    linestyle="",
                    markersize=2,
                    alpha=0.6,
                    **get_line_style(class_index),
                )
            size_axes.set(xlabel="Long side, %", ylabel="Short side, %", xlim=0, ylim=0)
            count_axes.bar(*np.unique([len(sample.boxes) for sample in self.samples], return_counts=True), color="gray")
            count_axes.set(xlabel="Ships in an image", ylabel="Images")
            for axes in angle_axes:
                axes.hist(np.degrees(boxes[:, 4]), 18, range=(-90, 90), color="gray")
                axes.set(xlabel="Angle, degrees", ylabel="Ships", xticks=[-90, 0, 90])
            add_legend(figure, self.class_names)

        return Chart("shapes", "The ships' shapes", "Sides are percentages of the image's long side.", draw_chart)

    def tabulate_leakage(self) -> Table:
        """Tabulate, for each split method, the fraction of test images with a near-duplicate in the training split."""
        digests = {sample.name: digest for sample, digest in compute_image_digests(self.samples).items()}
        notes = [NEAR_DUPLICATES_NOTE]
        records: dict[str, dict[str, Any]] = {}
        predefined_methods = ["predefined"] if self.collection.predefined_splits else []
        for method in (*predefined_methods, "grouped", "random"):
            try:
                split = self._make_split(method)
            except InputError as error:
                notes.append(f"data.split={method} is not possible: {error}")
                continue
            listing = {
                split_name: {sample.name: digests[sample.name] for sample in samples}
                for split_name, samples in split.samples_by_split.items()
            }
            leakage_fraction = compute_leakage_fraction(listing, self.samples)
            records[split.method] = {
                "split": split.method,
                "test_images": len(listing["test"]),
                "share": leakage_fraction,
            }
        groups = group_near_duplicates(self.samples, compute_image_digests(self.samples))
        notes.append(f"Chains of near-duplicates join the {len(self.samples):,} images into {len(groups):,} groups.")
        return Table("leakage", LEAKAGE_TITLE, list(records.values()), LEAKAGE_COLUMNS, notes)

    def draw_augmented_images(self) -> ImageGrid:
        """Draw training images with the configured augmentation applied."""
        return image_grids.draw_augmentation_grid(
            self.split.samples_by_split["train"], self.class_names, {"training": self.config.augment}
        )
