"""HRSC2016: one XML file per image."""

from dataclasses import replace
from pathlib import Path

from shipdet.annotations.parsing import (
    compute_label_scale,
    is_flag_set,
    parse_child_numbers,
    read_xml,
    wrap_parse_errors,
)
from shipdet.annotations.shapes import Label, make_rotated_label
from shipdet.geometry.boxes import Size, scale_boxes

CLASS_NAME = "ship"  # all ship types map to one class, as in the standard benchmark
BOX_TAGS = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")


def read_labels(path: Path, size: Size) -> list[Label] | None:
    """Return the labels in `path`, or None if the image is marked as not annotated."""
    with wrap_parse_errors(path):
        root = read_xml(path, "hrsc_image")
        scale = compute_label_scale(root.findtext("img_sizewidth"), root.findtext("img_sizeheight"), size)
        labels = []
        for node in root.iter("hrsc_object"):
            label = make_rotated_label(CLASS_NAME, scale_boxes(parse_child_numbers(node, *BOX_TAGS), scale), size)
            labels.append(replace(label, difficult=is_flag_set(node, "difficult")))
        return None if not labels and root.findtext("annotated", "").strip() == "0" else labels
