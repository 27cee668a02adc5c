"""The mosaic as a GeoTIFF."""

from pathlib import Path

import numpy as np

from shipdet.errors import InputError
from shipdet.geometry.geodesy import Origin
from shipdet.review.mosaic import TILE_SIZE_PX, Mosaic
from shipdet.utils.files import write_atomically

MAX_SIDE_PX = 16_384


def write_mosaic_geotiff(path: Path, mosaic: Mosaic) -> None:
    """Write `mosaic` as tiled RGBA in WGS 84, at the frames' resolution or at most `MAX_SIDE_PX` on a side.

    Raises:
        InputError: The survey has no position, or no imagery.
    """
    import rasterio  # slow to import

    if not mosaic.metadata.origin:
        raise InputError("The flight has no GPS positions, so its mosaic cannot be georeferenced.")
    if (bounds := mosaic.compute_bounds()) is None or not mosaic.list_keyframes():
        raise InputError(mosaic.problem)
    top_left, bottom_right = bounds
    pixel_size_m = max(mosaic.compute_resolution(), (bottom_right - top_left).max() / MAX_SIDE_PX)
    width, height = np.ceil((bottom_right - top_left) / pixel_size_m).astype(int).tolist()
    # The survey plane is linear in latitude and longitude, so no resampling is needed.
    origin = Origin(*mosaic.metadata.origin)
    latitudes, longitudes = origin.to_geodetic(np.array([top_left, top_left + pixel_size_m]))
    steps_deg = (np.diff(longitudes)[0] % 360, np.diff(latitudes)[0])
    profile = {
        "crs": "EPSG:4326",
        "transform": rasterio.Affine(steps_deg[0], 0, longitudes[0], 0, steps_deg[1], latitudes[0]),
        "dtype": "uint8",
        "photometric": "rgb",
        "alpha": "yes",
        "compress": "deflate",
        "zlevel": 1,
        "predictor": 2,
        "tiled": True,
        "blockxsize": TILE_SIZE_PX,
        "blockysize": TILE_SIZE_PX,
    }
    with (
        write_atomically(path) as temporary_path,
        rasterio.open(temporary_path, "w", "GTiff", width, height, 4, **profile) as raster,
    ):
        for _, window in raster.block_windows():
            tile = mosaic.render_tile(
                top_left + np.array([window.col_off, window.row_off]) * pixel_size_m, pixel_size_m
            )
            raster.write(tile[: window.height, : window.width].transpose(2, 0, 1), window=window)
