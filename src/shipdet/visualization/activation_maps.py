"""Draws class activation maps over images."""

import cv2
import numpy as np

from shipdet.geometry.boxes import Array

ACTIVATION_MAPS_FILENAME = "activation-maps.jpg"  # in a run directory


def overlay_activation_map(image: Array, activation: Array) -> Array:
    """Blend `activation` (height, width), in [0, 1], with the RGB `image` of the same size."""
    colors = cv2.applyColorMap(np.rint(255 * activation).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return cv2.addWeighted(image, 0.45, cv2.cvtColor(colors, cv2.COLOR_BGR2RGB), 0.55, 0)
