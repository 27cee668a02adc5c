"""Preview and recording of a running survey. Both show tracks, because vessel ids are not assigned yet."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.io.images import resize_long_side
from shipdet.register.html_report import assign_class_colors
from shipdet.survey.outputs.annotated_video import MAX_FULL_CAPTION_COUNT, MAX_LONG_SIDE_PX, layout_class_counts
from shipdet.visualization.boxes import draw_caption, draw_outlines

WINDOW_TITLE = "shipdet survey: R resets the tracker, Q ends"
WINDOW_SIZE_PX = (1280, 720)
RESET_KEY = "r"
QUIT_KEY = "q"


class VisibleTracks(NamedTuple):
    """The n tracks in one frame."""

    ids: Array = np.zeros(0, int)
    corners: Array = np.zeros((0, 4, 2))  # in full-resolution pixels
    classes: Array = np.zeros(0, int)
    sizes: Array = np.zeros((0, 2))  # length and beam, in meters where `is_metric` and otherwise in pixels
    is_metric: Array = np.zeros(0, bool)
    is_confirmed: Array = np.zeros(0, bool)


def open_preview_window() -> None:
    """Open the preview window or raise `InputError`. Without a display, OpenCV would abort the process."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError("--show needs a display, and there is none")
    try:
        cv2.namedWindow(WINDOW_TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
        cv2.resizeWindow(WINDOW_TITLE, *WINDOW_SIZE_PX)
    except cv2.error:
        raise InputError("--show needs OpenCV's windows. Install opencv-python, not its headless build.") from None


def draw_preview(image: Array, tracks: VisibleTracks, class_names: Sequence[str]) -> Array:
    """Return a copy of the RGB `image` with the confirmed `tracks` and their class counts."""
    tracks = VisibleTracks(*(column[tracks.is_confirmed] for column in tracks))
    scale = min(MAX_LONG_SIDE_PX / max(image.shape[:2]), 1)
    preview = resize_long_side(image, MAX_LONG_SIDE_PX) if scale < 1 else image.copy()
    captions = [f"T{track_id}" for track_id in tracks.ids]
    if len(captions) <= MAX_FULL_CAPTION_COUNT:
        captions = [
            f"ID {caption}  {length:.1f} x {beam:.1f} {'m' if is_metric else 'px'}"
            for caption, (length, beam), is_metric in zip(captions, tracks.sizes, tracks.is_metric, strict=True)
        ]
    colors = assign_class_colors(class_names)
    track_class_names = [class_names[class_index] for class_index in tracks.classes]
    draw_outlines(preview, tracks.corners * scale, [colors[name] for name in track_class_names], captions)
    for name, text, x, y in layout_class_counts(Counter(track_class_names), max(preview.shape[:2])):
        draw_caption(preview, text, x, y, colors[name])
    return preview


def show_preview(image: Array) -> str:
    """Display the RGB `image`. Return the key that was pressed, in lowercase, or an empty string."""
    cv2.imshow(WINDOW_TITLE, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    key_code = cv2.waitKey(1)
    return chr(key_code & 0xFF).lower() if key_code >= 0 else ""
