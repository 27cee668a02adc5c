import cv2
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from rasterio.transform import Affine

from shipdet.geometry.boxes import fit_min_area_box, to_corners
from shipdet.inference.backends import ModelInfo
from shipdet.inference.detector import Detector
from shipdet.io.geotiff import NODATA_LEVEL, open_geotiff
from shipdet.register.storage import read_metadata
from shipdet.survey.measurement.orthomosaic_detection import detect_vessels
from shipdet.survey.sources.orthomosaic import Orthomosaic

GEOD = pyproj.Geod(ellps="WGS84")
WATER_COLOR = (20, 60, 90)
# A CRS, the longitude and latitude of the first pixel, and the linear part of the transform.
PROJECTIONS = {
    "utm": ("EPSG:32634", (24.9, 60.1), Affine.scale(0.25, -0.25)),
    "web_mercator": ("EPSG:3857", (24.9, 60.1), Affine.scale(0.5, -0.5)),
    "degrees": ("EPSG:4326", (24.9, 60.1), Affine.scale(3e-6, -3e-6)),
    "feet": ("EPSG:2263", (-74.0, 40.7), Affine.scale(0.8, -0.8)),
    "northing_first": ("EPSG:4549", (120.3, 36.0), Affine.scale(0.25, -0.25)),
    "rotated_mirrored": ("EPSG:32756", (151.2, -33.8), Affine.rotation(30) @ Affine.scale(0.25, 0.25)),
    "antimeridian": ("EPSG:4326", (179.9996, -16.8), Affine.scale(2e-6, -2e-6)),
    "antimeridian_mercator": ("EPSG:3857", (179.9996, -16.8), Affine.scale(0.25, -0.25)),
}


class BrightRegionBackend:
    """Detects each white region, including the part of a hull that a window's edge leaves."""

    info = ModelInfo("regions", ["ship"], True, 128, 128, 0.35, 0.5, refiner=False)

    def predict_batch(self, images):
        contours, _ = cv2.findContours((images[0, ..., 0] > 137).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        boxes = np.array([fit_min_area_box(contour[:, 0] + 0.5) for contour in contours]).reshape(-1, 5)
        boxes = boxes[boxes[:, 3] >= 3] + (0, 0, 0.5, 0.5, 0)
        return boxes[None], (0.8 + boxes[None, :, 2:3] / 2000)


def write_geotiff(path, bands, projection="utm", **options):
    """Write `bands` (height, width, n), and return a function from pixels (n, 2) to longitudes and latitudes."""
    crs, position, linear = PROJECTIONS[projection]
    transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    transform = Affine.translation(*transformer.transform(*position)) @ linear
    height, width, count = bands.shape
    options = {"crs": crs, "transform": transform, "dtype": bands.dtype} | options
    with rasterio.open(path, "w", "GTiff", width, height, count, **options) as dataset:
        dataset.write(np.moveaxis(bands, 2, 0))
    return lambda pixels: transformer.transform(*(transform @ tuple(np.transpose(pixels))), direction="INVERSE")


def draw_hulls(size, boxes):
    image = np.full((size[1], size[0], 3), WATER_COLOR, np.uint8)
    for corners in to_corners(np.array(boxes, float)):
        cv2.fillConvexPoly(image, np.rint((corners - 0.5) * 16).astype(np.int32), (250, 250, 250), shift=4)
    return image


def write_boxes(path, boxes):
    table = pd.DataFrame(to_corners(np.array(boxes, float)).reshape(-1, 8))
    table.columns = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
    table.assign(frame=0).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("projection", PROJECTIONS)
def test_length_and_position_equal_the_geodesic_values(shipdet, tmp_path, projection):
    boxes = [(200, 150, 160, 30, 0)]
    to_geodetic = write_geotiff(tmp_path / "港.TIF", draw_hulls((400, 300), boxes), projection)
    shipdet("survey", tmp_path / "港.TIF", "--boxes", write_boxes(tmp_path / "b.csv", boxes), "--out", tmp_path / "out")
    (vessel,) = read_metadata(tmp_path / "out").vessels
    assert vessel.length_m == pytest.approx(GEOD.line_length(*to_geodetic([(120, 150), (280, 150)])), abs=0.01)
    assert vessel.beam_m == pytest.approx(GEOD.line_length(*to_geodetic([(200, 135), (200, 165)])), abs=0.01)
    assert GEOD.inv(vessel.longitude, vessel.latitude, *to_geodetic((200, 150)))[2] < 0.02
    np.testing.assert_allclose(np.mean(vessel.observations[0].corners, axis=0), (200, 150), atol=0.1)
    thumbnail = cv2.imread(tmp_path / "out/vessel-pictures/1.jpg")
    assert thumbnail[thumbnail.shape[0] // 2, thumbnail.shape[1] // 2].min() > 240


@pytest.mark.parametrize("projection", ["web_mercator", "degrees", "rotated_mirrored"])
def test_vessels_across_window_seams_are_detected_once(tmp_path, projection):
    rng = np.random.default_rng(0)
    centers = np.mgrid[80:900:110, 80:600:110].reshape(2, -1).T + rng.uniform(-10, 10, (40, 2))
    boxes = np.column_stack([centers, rng.uniform(40, 80, 40), np.full(40, 18), rng.uniform(-1.5, 1.5, 40)])
    boxes = np.vstack([boxes, (470, 700, 700, 70, 0)])  # longer than a window of the finest scale
    to_geodetic = write_geotiff(tmp_path / "a.tif", draw_hulls((950, 800), boxes), projection)
    with open_geotiff(tmp_path / "a.tif") as raster:
        mosaic = Orthomosaic(raster)
        result = detect_vessels(mosaic, Detector(BrightRegionBackend()))
    expected = mosaic.origin.to_local(*to_geodetic(boxes[:, :2])[::-1])
    distances_m = np.linalg.norm(result.detections.boxes[:, None, :2] - expected, axis=2)
    assert result.window_count > 12
    assert sorted(distances_m.argmin(axis=1)) == list(range(len(boxes)))
    assert distances_m.min(axis=1).max() < 1


@pytest.mark.parametrize("encoding", ["uint16", "12_bits", "float_nan", "int16_fill", "alpha", "bgr"])
def test_every_encoding_gives_the_same_window(tmp_path, encoding):
    image = draw_hulls((60, 40), [(40, 20, 20, 8, 0)])
    is_valid = np.broadcast_to(np.arange(60)[:, None] >= 10, (40, 60, 1))
    bands, options = {
        "uint16": (image * np.uint16(257) * is_valid, {"nodata": 0}),
        "12_bits": (image * np.uint16(16) * is_valid, {"nodata": 0}),
        "float_nan": (np.where(is_valid, image / np.float32(255), np.nan), {}),
        "int16_fill": (np.where(is_valid, image.astype(np.int16), -9999), {"nodata": -9999}),
        "alpha": (np.dstack([image, is_valid * np.uint8(255)]), {"photometric": "RGB", "alpha": "YES"}),
        "bgr": (image[..., ::-1] * is_valid, {"nodata": 0, "photometric": "MINISBLACK"}),
    }[encoding]
    write_geotiff(tmp_path / "a.tif", bands, **options)
    if encoding == "bgr":
        with rasterio.open(tmp_path / "a.tif", "r+") as dataset:
            dataset.colorinterp = [rasterio.enums.ColorInterp[name] for name in ("blue", "green", "red")]
    with open_geotiff(tmp_path / "a.tif") as raster:
        window = raster.read_rgb((0, 0, 20, 40), (20, 40))  # only water, which a range of its own would brighten
    np.testing.assert_allclose(window.astype(int), np.where(is_valid, image, NODATA_LEVEL)[:, :20], atol=1)


@pytest.mark.parametrize("options", [{"nodata": 0}, {}], ids=["declared", "undeclared"])
def test_nodata_is_not_covered_and_truncates_a_hull(shipdet, tmp_path, options):
    boxes = [(140, 60, 80, 20, 0), (250, 150, 80, 20, 0)]
    image = draw_hulls((400, 300), boxes)
    image[:, :100] = 0
    write_geotiff(tmp_path / "a.tif", image, **options)
    shipdet("survey", tmp_path / "a.tif", "--boxes", write_boxes(tmp_path / "b.csv", boxes), "--out", tmp_path / "out")
    metadata = read_metadata(tmp_path / "out")
    assert [vessel.no_size_reason for vessel in metadata.vessels] == ["not wholly in view", ""]
    assert shapely.from_wkt(metadata.coverage_wkt).area == pytest.approx(75 * 75, rel=0.002)


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"crs": None}, [], "lacks a coordinate reference system"),
        ({"crs": 'LOCAL_CS["site",UNIT["metre",1]]'}, [], "has no relation to latitude"),
        ({"crs": "EPSG:4326"}, [], "outside its reference system"),
        ({"nodata": 7}, [], "only nodata"),
        ({}, ["--altitude", 50], "Remove --altitude"),
    ],
)
def test_invalid_orthomosaic_is_refused_without_output(shipdet, tmp_path, options, flags, message):
    write_geotiff(tmp_path / "a.tif", np.full((20, 20, 3), 7, np.uint8), **options)
    assert message in shipdet("survey", tmp_path / "a.tif", "--out", tmp_path / "out", *flags, status=1)
    assert not (tmp_path / "out").exists()
