"""Windowed reading of GeoTIFF orthomosaics, in any coordinate reference system and bit depth."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyproj
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.boxes import Array, Size
from shipdet.io.bit_depth import NODATA_BELOW, estimate_value_range

BLOCK_CACHE_BYTES = 2**27  # GDAL's default is 5% of the machine's memory
MAX_PIXELS = 2**36
MAX_BLOCK_BYTES = 2**29
MAX_OVERVIEW_PIXELS = 2**22
NODATA_LEVEL = 114  # the gray of the detector's padding
COLOR_BANDS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


def _open_dataset(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path.absolute(), driver="GTiff")


def is_georeferenced_tiff(path: Path) -> bool:
    """Return whether `path` is a readable TIFF with map coordinates, as opposed to a photo."""
    try:
        with _open_dataset(path) as dataset:
            return bool(dataset.crs or not dataset.transform.is_identity or dataset.gcps[0])
    except RasterioError:
        return False


@contextmanager
def open_geotiff(path: Path) -> Iterator["GeoTiff"]:
    """Open the GeoTIFF at `path`, with a bounded block cache."""
    with rasterio.Env(GDAL_CACHEMAX=BLOCK_CACHE_BYTES):
        with wrap_read_errors(path, RasterioError):
            dataset = _open_dataset(path)
        with dataset:
            yield GeoTiff(path, dataset)


class GeoTiff:
    """An open GeoTIFF. Pixel coordinates are (x, y) from the top left corner of the stored raster."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self.path = path
        self.size: Size = (dataset.width, dataset.height)
        self._dataset = dataset
        if not dataset.crs or dataset.transform.is_identity or dataset.transform.is_degenerate:
            raise InputError(
                f"{path} lacks a coordinate reference system or a pixel-to-map transform.",
                hint="Export it again as a georeferenced orthomosaic.",
            )
        if math.prod(self.size) > MAX_PIXELS:
            raise InputError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels")
        if "complex" in dataset.dtypes[0]:
            raise InputError(f"{path} has complex samples.", hint="Export it as RGB.")
        block_bytes = math.prod(dataset.block_shapes[0]) * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        if block_bytes > MAX_BLOCK_BYTES:
            raise InputError(f"{path} has blocks over {MAX_BLOCK_BYTES // 2**20} MiB.", hint="Export it with tiles.")
        crs = pyproj.CRS(dataset.crs.to_wkt())
        self.crs_name = crs.name
        try:
            self._transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        except pyproj.exceptions.ProjError:
            raise InputError(
                f"{path}: its coordinate reference system, '{crs.name}', has no relation to latitude and longitude.",
                hint="Export it in a map projection, such as UTM.",
            ) from None
        interpretations = dataset.colorinterp
        if set(COLOR_BANDS) <= set(interpretations):
            self._band_indexes = [interpretations.index(color) + 1 for color in COLOR_BANDS]
        else:
            self._band_indexes = [1, 2, 3] if dataset.count >= 3 else [1]
        self._palette = None
        if interpretations[0] is ColorInterp.palette:
            self._palette = np.array(list(dataset.colormap(1).values()), np.uint8)[:, :3]

    def to_geodetic(self, pixels: Array) -> tuple[Array, Array]:
        """Convert `pixels` (..., 2) to WGS 84 latitudes and longitudes (...), in degrees."""
        x, y = self._dataset.transform @ (pixels[..., 0], pixels[..., 1])
        longitudes, latitudes = self._transformer.transform(x, y)
        return latitudes, longitudes

    def to_pixels(self, latitudes: Array, longitudes: Array) -> Array:
        """Convert WGS 84 `latitudes` and `longitudes` (...) to pixels (..., 2)."""
        x, y = self._transformer.transform(longitudes, latitudes, direction="INVERSE")
        if period := self._longitude_period:  # a raster may extend past the antimeridian
            x = x - period * np.round((x - self._dataset.transform.c) / period)
        return np.stack(~self._dataset.transform @ (x, y), axis=-1)

    @cached_property
    def _longitude_period(self) -> float:
        """The difference in map x that 360° of longitude makes in a cylindrical projection, and otherwise 0."""
        x, _ = self._transformer.transform([-90, 0, 90, 90], [0, 0, 0, 45], direction="INVERSE")
        is_cylindrical = np.isfinite(x).all() and np.allclose([x[1] - x[0], x[3] - x[1]], x[2] - x[1])
        return 4 * abs(x[2] - x[1]) if is_cylindrical else 0

    def read_rgb(self, xyxy: tuple[int, int, int, int], size: Size) -> Array:
        """Return the window `xyxy`, resampled to `size`, as uint8 RGB (height, width, 3). Nodata is gray."""
        bands, is_valid = self._read_bands(xyxy, size)
        return self._convert_to_rgb(bands, is_valid)

    def read_overview(self) -> tuple[Array, Array]:
        """Return the whole raster at up to `MAX_OVERVIEW_PIXELS`, as uint8 RGB and a mask of the valid pixels."""
        bands, is_valid = self._read_bands((0, 0, *self.size), self._compute_overview_size(MAX_OVERVIEW_PIXELS))
        image = self._convert_to_rgb(bands, is_valid)
        if MaskFlags.all_valid in self._dataset.mask_flag_enums[0]:
            is_valid &= ~_find_border_fill(image)
        return image, is_valid

    def _compute_overview_size(self, max_pixels: int) -> Size:
        factor = math.ceil(math.sqrt(math.prod(self.size) / max_pixels))
        return math.ceil(self.size[0] / factor), math.ceil(self.size[1] / factor)

    @cached_property
    def _value_range(self) -> tuple[float, float]:
        """The black and white levels, which all windows share."""
        size = self._compute_overview_size(MAX_OVERVIEW_PIXELS // 4)
        bands, is_valid = self._read_bands((0, 0, *self.size), size, Resampling.nearest)
        return estimate_value_range(np.where(is_valid[..., None], bands, 0))

    def _read_bands(
        self, xyxy: tuple[int, int, int, int], size: Size, resampling: Resampling = Resampling.average
    ) -> tuple[Array, Array]:
        left, top, right, bottom = xyxy
        options = {"window": Window(left, top, right - left, bottom - top)}
        options["out_shape"] = (len(self._band_indexes), size[1], size[0])
        if self._palette is not None:
            resampling = Resampling.nearest
        try:
            bands = self._dataset.read(self._band_indexes, resampling=resampling, **options)
            is_valid = self._dataset.read_masks(self._band_indexes, **options).any(axis=0)
        except RasterioError as error:
            raise InputError(f"{self.path}: the image is damaged or cut short.", hint="Copy it again.") from error
        if bands.dtype.kind != "u":
            is_valid &= (bands > NODATA_BELOW).all(axis=0)  # also false for NaN
        return np.moveaxis(bands, 0, -1), is_valid

    def _convert_to_rgb(self, bands: Array, is_valid: Array) -> Array:
        if self._palette is not None:
            bands = self._palette[bands[..., 0]]
        elif bands.dtype != np.uint8:
            black_level, white_level = self._value_range
            values = np.nan_to_num(bands).clip(black_level, white_level).astype(np.float32)
            bands = np.rint((values - black_level) * (255 / (white_level - black_level))).astype(np.uint8)
        image = np.broadcast_to(bands, (*is_valid.shape, 3)).copy()
        image[~is_valid] = NODATA_LEVEL
        return image


def _find_border_fill(image: Array) -> Array:
    """Return a mask of the pure black or white regions that touch the border: nodata that the file does not declare."""
    is_fill = cv2.inRange(image, (0, 0, 0), (0, 0, 0)) | cv2.inRange(image, (255, 255, 255), (255, 255, 255))
    _, labels = cv2.connectedComponents(is_fill)
    border_labels = np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()])
    return np.isin(labels, border_labels[border_labels > 0])
