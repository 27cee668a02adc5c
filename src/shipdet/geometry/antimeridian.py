"""Geometries in longitude and latitude that cross ±180°."""

from typing import Any

import numpy as np
import shapely


def split_at_antimeridian(geometry: Any) -> Any:
    """Return `geometry`, which spans under 180° of longitude, cut at ±180° and with longitudes in that range."""
    longitudes = shapely.get_coordinates(geometry)[:, 0]
    if not len(longitudes) or (np.ptp(longitudes) < 180 and np.abs(longitudes).max() <= 180):
        return geometry
    unwrapped = shapely.make_valid(shapely.transform(geometry, lambda x, y: (x % 360, y), interleaved=False))
    western_part = shapely.transform(unwrapped & shapely.box(180, -90, 360, 90), lambda points: points - (360, 0))
    return western_part | (unwrapped & shapely.box(0, -90, 180, 90))
