"""The rotations and reflections by which a stored image is displayed."""

from typing import Final

import numpy as np

from shipdet.geometry.boxes import Array, Size

# A matrix that maps (right, down) in the stored image to (right, down) in the displayed image.
type Orientation = tuple[tuple[int, int], tuple[int, int]]

IDENTITY: Final = ((1, 0), (0, 1))
HORIZONTAL_FLIP: Final = ((-1, 0), (0, 1))
ORIENTATION_BY_EXIF_VALUE: dict[int, Orientation] = {
    1: IDENTITY,
    2: HORIZONTAL_FLIP,
    3: ((-1, 0), (0, -1)),
    4: ((1, 0), (0, -1)),
    5: ((0, 1), (1, 0)),
    6: ((0, -1), (1, 0)),
    7: ((0, -1), (-1, 0)),
    8: ((0, 1), (-1, 0)),
}


def is_transposed(orientation: Orientation) -> bool:
    """Return whether `orientation` swaps width and height."""
    return orientation[0][0] == 0


def get_stored_size(displayed_size: Size, orientation: Orientation) -> Size:
    """Return the (width, height) of the image before `orientation` was applied."""
    return (displayed_size[1], displayed_size[0]) if is_transposed(orientation) else displayed_size


def is_mirrored(orientation: Orientation) -> bool:
    """Return whether `orientation` is a reflection."""
    return bool(np.linalg.det(orientation) < 0)


def apply_orientation(image: Array, orientation: Orientation) -> Array:
    """Return the stored `image` (height, width, channels) as it is displayed, in contiguous memory."""
    if is_transposed(orientation):
        image = image.swapaxes(0, 1)
    column_step, row_step = map(sum, orientation)
    return np.ascontiguousarray(image[::row_step, ::column_step])
