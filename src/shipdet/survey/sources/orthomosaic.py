"""An orthomosaic as north-up images with square pixels, whatever its projection."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
import shapely
from rasterio.features import shapes

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, Size
from shipdet.geometry.geodesy import Origin, wrap_degrees
from shipdet.io.geotiff import NODATA_LEVEL, GeoTiff

UNIT_GRID = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T
GSD_RANGE_M = (0.001, 10)
MAX_EXTENT_M = 100_000
MIN_HOLE_AREA_M2 = 20  # smaller nodata regions are pixels that happen to have the nodata value


def fit_affine(sources: Array, targets: Array) -> Array:
    """Return the least-squares matrix (2, 3) that maps the points `sources` (n, 2) to `targets` (n, 2)."""
    return np.linalg.lstsq(np.column_stack([sources, np.ones(len(sources))]), targets)[0].T


class Orthomosaic:
    """A GeoTIFF on the survey plane, whose points are in meters east and south of `origin`.

    Attributes:
        pixel_to_plane: The best affine matrix (2, 3) for the whole raster. `to_plane` is exact.
        gsd_m: The true size of a pixel's longer side.
        bounds: The west, north, east and south edges.
    """

    def __init__(self, raster: GeoTiff) -> None:
        self.raster = raster
        pixels = UNIT_GRID * raster.size
        latitudes, longitudes = raster.to_geodetic(pixels)
        if not (np.abs([latitudes / 90, longitudes / 360]) <= 1).all():
            raise InputError(f"{raster.path}: its coordinates are outside its reference system, {raster.crs_name}")
        center_index = len(pixels) // 2
        self.origin = Origin(float(latitudes[center_index]), float(wrap_degrees(longitudes[center_index])))
        points = self.to_plane(pixels)
        self.pixel_to_plane = fit_affine(pixels, points)
        self.gsd_m = float(np.linalg.norm(self.pixel_to_plane[:, :2], axis=0).max())
        self.bounds = np.concatenate([points.min(axis=0), points.max(axis=0)])
        if np.ptp(points, axis=0).max() > MAX_EXTENT_M:
            raise InputError(f"{raster.path} spans over {MAX_EXTENT_M / 1000:g} km.", hint="Crop it to the harbor.")
        if not GSD_RANGE_M[0] <= self.gsd_m <= GSD_RANGE_M[1]:
            raise InputError(
                f"{raster.path} has pixels of {self.gsd_m:.3g} m in {raster.crs_name}, "
                f"and a survey needs {GSD_RANGE_M[0]:g} to {GSD_RANGE_M[1]:g} m"
            )
        self._overview, self._overview_mask = raster.read_overview()
        self._overview_stride = np.divide(raster.size, self._overview.shape[1::-1])
        if not self._overview_mask.any():
            raise InputError(f"{raster.path} contains only nodata pixels")

    def to_plane(self, pixels: Array) -> Array:
        """Convert raster `pixels` (..., 2) to points on the survey plane."""
        return self.origin.to_local(*self.raster.to_geodetic(pixels))

    def to_pixels(self, points: Array) -> Array:
        """Convert `points` (..., 2) on the survey plane to raster pixels."""
        return self.raster.to_pixels(*self.origin.to_geodetic(points))

    @property
    def coverage_resolution_m(self) -> float:
        """The accuracy of the boundary of `coverage`."""
        return self.gsd_m * float(self._overview_stride.max())

    @cached_property
    def coverage(self) -> Any:
        """The polygon or multipolygon of the valid pixels, on the survey plane."""
        mask = self._overview_mask
        pixel_area_m2 = abs(np.linalg.det(self.pixel_to_plane[:, :2])) * self._overview_stride.prod()
        _, labels, statistics, _ = cv2.connectedComponentsWithStats((~mask).astype(np.uint8))
        mask = mask | (statistics[:, cv2.CC_STAT_AREA] * pixel_area_m2 < MIN_HOLE_AREA_M2)[labels]
        polygons = [shapely.geometry.shape(shape) for shape, _ in shapes(mask.astype(np.uint8), mask)]
        area = shapely.MultiPolygon(polygons).simplify(1).segmentize(max(mask.shape) / 16)
        area = shapely.transform(area, lambda pixels: self.to_plane(pixels * self._overview_stride))
        area = shapely.make_valid(area, method="structure", keep_collapsed=False)
        shapely.prepare(area)
        return area

    def render_window(self, top_left: Array, size: Size, gsd_m: float) -> Array:
        """Return the uint8 RGB image of `size` that has its corner at the point `top_left`, at `gsd_m` per pixel."""
        output_pixels = UNIT_GRID * size
        pixels = self.to_pixels(top_left + output_pixels * gsd_m)
        strides = np.maximum(gsd_m / np.linalg.norm(self.pixel_to_plane[:, :2], axis=0), 1)
        is_overview_sufficient = (strides >= self._overview_stride).all()
        if is_overview_sufficient:
            pixels = pixels / self._overview_stride
            strides = strides / self._overview_stride
        limits = self._overview.shape[1::-1] if is_overview_sufficient else self.raster.size
        start = np.floor(pixels.min(axis=0) - strides).clip(0, limits).astype(int)
        end = np.ceil(pixels.max(axis=0) + strides).clip(0, limits).astype(int)
        if (end <= start).any():
            return np.full((size[1], size[0], 3), NODATA_LEVEL, np.uint8)
        left, top = start.tolist()
        right, bottom = end.tolist()
        width, height = np.ceil((end - start) / strides).astype(int).tolist()
        if is_overview_sufficient:
            image = cv2.resize(self._overview[top:bottom, left:right], (width, height), interpolation=cv2.INTER_AREA)
        else:
            image = self.raster.read_rgb((left, top, right, bottom), (width, height))
        image_pixels = (pixels - start) * (width, height) / (end - start)
        matrix = fit_affine(output_pixels - 0.5, image_pixels - 0.5)  # OpenCV's origin is a pixel center
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, size, flags=flags, borderValue=(NODATA_LEVEL,) * 3)
