"""Conversion between WGS 84 coordinates and a local tangent plane, valid over a few kilometers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shipdet.geometry.boxes import Array

EQUATORIAL_RADIUS_M = 6_378_137.0
ECCENTRICITY_SQUARED = 0.00669437999014


class Origin(NamedTuple):
    """The origin of a local plane, in degrees. Points on the plane are in meters east and south of it."""

    latitude: float
    longitude: float

    def _compute_meters_per_degree(self) -> tuple[float, float]:
        """Return the meters per degree of latitude and of longitude at the origin."""
        latitude_rad = np.radians(self.latitude)
        curvature_term = 1 - ECCENTRICITY_SQUARED * np.sin(latitude_rad) ** 2
        prime_vertical_scale = np.radians(EQUATORIAL_RADIUS_M) / np.sqrt(curvature_term)
        meridian_scale = prime_vertical_scale * (1 - ECCENTRICITY_SQUARED) / curvature_term
        return meridian_scale, prime_vertical_scale * np.cos(latitude_rad)

    def to_local(self, latitude_deg: ArrayLike, longitude_deg: ArrayLike) -> Array:
        """Convert coordinates of shape (...) to points (..., 2), in meters east and south of the origin."""
        north_scale, east_scale = self._compute_meters_per_degree()
        east_m = wrap_degrees(np.subtract(longitude_deg, self.longitude)) * east_scale
        south_m = np.subtract(self.latitude, latitude_deg) * north_scale
        return np.stack([east_m, south_m], axis=-1)

    def to_geodetic(self, points_m: Array) -> tuple[Any, Any]:
        """Convert `points_m` (..., 2) to latitudes and longitudes (...), in degrees."""
        north_scale, east_scale = self._compute_meters_per_degree()
        latitude_deg = self.latitude - points_m[..., 1] / north_scale
        return latitude_deg, wrap_degrees(self.longitude + points_m[..., 0] / east_scale)


def wrap_degrees(angle: Any) -> Any:
    """Wrap `angle` to [-180, 180)."""
    return (angle + 180) % 360 - 180
