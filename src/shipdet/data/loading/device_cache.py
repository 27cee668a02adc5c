"""Decoded images of any sizes in one tensor on the training device, and batched resampling from them."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from shipdet.geometry.boxes import Array, Size
from shipdet.inference.letterbox import PADDING_VALUE
from shipdet.inference.refinement import CROP_CONTEXT, CROP_SIZE, MAX_OVERSAMPLING

LENGTH_CONTEXT, BEAM_CONTEXT = map(float, CROP_CONTEXT)


def count_cached_pixels(size: Size) -> int:
    """Return the number of pixels that an image of `size` occupies, with its border."""
    return (size[0] + 2) * (size[1] + 2)


class DeviceImageCache:
    """Storage for images of `sizes`. Each has a one-pixel border of `PADDING_VALUE`, which replaces bounds checks."""

    def __init__(self, sizes: Sequence[Size], device: torch.device) -> None:
        self.host_sizes = sizes
        *self.host_offsets, pixel_count = accumulate(map(count_cached_pixels, sizes), initial=0)
        self.pixels = torch.full((pixel_count, 3), PADDING_VALUE, dtype=torch.uint8, device=device)
        self.sizes = torch.tensor(sizes, device=device)
        self.offsets = torch.tensor(self.host_offsets, device=device)

    def store_image(self, index: int, image: Array) -> None:
        """Copy `image` (height, width, 3) to the device as image `index`."""
        width, height = self.host_sizes[index]
        start = self.host_offsets[index]
        bordered = self.pixels[start : start + count_cached_pixels((width, height))].view(height + 2, width + 2, 3)
        bordered[1:-1, 1:-1] = torch.from_numpy(image).to(self.pixels.device)

    def sample_pixels(self, image_indices: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return bilinear samples (..., 3) at the box coordinates `x` and `y` (...). `image_indices` is broadcast."""
        width, height = self.sizes[image_indices].unbind(dim=-1)
        x = (x + 0.5).clamp(min=0).minimum(width + 1)
        y = (y + 0.5).clamp(min=0).minimum(height + 1)
        column = x.long().minimum(width)
        row = y.long().minimum(height)
        top_left = self.offsets[image_indices] + row * (width + 2) + column
        x_fraction = (x - column)[..., None]

        def interpolate_row(left: Tensor) -> Tensor:
            return torch.lerp(self.pixels[left].float(), self.pixels[1:][left].float(), x_fraction)

        return torch.lerp(interpolate_row(top_left), interpolate_row(top_left + (width + 2)), (y - row)[..., None])

    def warp_tiles(self, image_indices: Tensor, matrices: Tensor, mosaic_centers: Tensor, size: Size) -> Tensor:
        """Return float images (n, height, width, 3) of `size`, each composed of one tile or of four, by rows.

        Args:
            image_indices: The source image (n, tiles) of each tile.
            matrices: The affine transforms (n, tiles, 2, 3) from output coordinates to source coordinates.
            mosaic_centers: The point (n, 2) at which four tiles meet.
            size: The output's width and height in pixels.
        """
        image_count, tile_count = image_indices.shape
        x = torch.arange(size[0], device=matrices.device) + 0.5
        y = torch.arange(size[1], device=matrices.device)[:, None] + 0.5
        tile_indices = tile_count * torch.arange(image_count, device=matrices.device)[:, None, None]
        if tile_count > 1:
            center_x, center_y = mosaic_centers[:, None, None].unbind(dim=3)
            tile_indices = tile_indices + (x > center_x) + 2 * (y > center_y)
        xx, xy, x_offset, yx, yy, y_offset = matrices.view(-1, 6)[tile_indices].unbind(dim=3)
        source_x = xx * x + (xy * y + x_offset)
        source_y = yx * x + (yy * y + y_offset)
        return self.sample_pixels(image_indices.flatten()[tile_indices], source_x, source_y)

    def extract_box_crops(self, image_indices: Tensor, boxes: Tensor) -> Tensor:
        """Return float crops (n, height, width, 3) of `boxes` (n, 5), as inference's `extract_box_crops` does.

        A negative length flips the crop horizontally.
        """
        center_x, center_y, length, beam, angle_rad = boxes.unbind(dim=1)
        along, column_weights = _compute_subsamples(length * LENGTH_CONTEXT, CROP_SIZE[0])
        across, row_weights = _compute_subsamples(beam * BEAM_CONTEXT, CROP_SIZE[1])
        cos = angle_rad.cos()[:, None]
        sin = angle_rad.sin()[:, None]
        x = (center_x[:, None] + along * cos)[:, None] - (across * sin)[:, :, None]
        y = (center_y[:, None] + along * sin)[:, None] + (across * cos)[:, :, None]
        samples = self.sample_pixels(image_indices[:, None, None], x, y)
        samples = samples.view(-1, CROP_SIZE[1], MAX_OVERSAMPLING, CROP_SIZE[0], MAX_OVERSAMPLING, 3)
        rows = (samples * row_weights[:, None, :, None, None, None]).sum(dim=2)
        return (rows * column_weights[:, None, None, :, None]).sum(dim=3)


def _compute_subsamples(extents_px: Tensor, crop_size_px: int) -> tuple[Tensor, Tensor]:
    """Return the positions (n, crop_size_px * MAX_OVERSAMPLING) of samples along one axis of crops, and their weights.

    Positions are relative to the center. The weights (n, MAX_OVERSAMPLING) are 0 beyond a crop's oversampling factor.
    """
    factors = (extents_px.abs() / crop_size_px).round().clamp(1, MAX_OVERSAMPLING)[:, None]
    subpixels = (torch.arange(MAX_OVERSAMPLING, device=extents_px.device) + 0.5) / factors
    positions = torch.arange(crop_size_px, device=extents_px.device)[:, None] + subpixels[:, None]
    return (positions.flatten(1) / crop_size_px - 0.5) * extents_px[:, None], (subpixels < 1) / factors
