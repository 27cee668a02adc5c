"""Reading of polygons from GIS vector files, in WGS 84 longitude and latitude."""

import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from shipdet.errors import InputError, check_file_size, wrap_read_errors
from shipdet.geometry.antimeridian import split_at_antimeridian
from shipdet.io.text import detect_encoding, read_text

MAX_FILE_BYTES = 2**26
JSON_SUFFIXES = (".geojson", ".json")
VECTOR_SUFFIXES = (*JSON_SUFFIXES, ".gpkg", ".kml", ".kmz", ".shp", ".zip")
UNDECLARED_ENCODING = "ISO-8859-1"  # what pyogrio assumes for a shapefile without a .cpg file
MAX_SEGMENT_LENGTH = 200  # in a projected CRS's units: a longer edge is subdivided, as it is curved in WGS 84


class PolygonFeature(NamedTuple):
    """A valid polygon or multipolygon, and its nonempty attributes by lowercase field name."""

    geometry: Any
    attributes: dict[str, str]
    layer_name: str


def read_polygon_features(path: Path) -> list[PolygonFeature]:
    """Read the polygons and closed lines of every layer in the file at `path`. Other geometries are ignored."""
    if path.suffix.lower() not in VECTOR_SUFFIXES:
        raise InputError(f"{path}: the suffix must be one of {', '.join(VECTOR_SUFFIXES)}")
    errors = (DataSourceError, DataLayerError, pyproj.exceptions.ProjError, shapely.errors.ShapelyError)
    with wrap_read_errors(path, zipfile.BadZipFile, *errors), warnings.catch_warnings(action="ignore"):
        check_file_size(path, MAX_FILE_BYTES)
        try:
            return [
                feature
                for source in _list_sources(path)
                for index, (name, geometry_type) in enumerate(pyogrio.list_layers(source))
                if geometry_type
                for feature in _read_layer(source, index, path.stem if path.suffix.lower() in JSON_SUFFIXES else name)
            ]
        except DataSourceError as error:
            raise ValueError(f"not a valid {path.suffix} file") from error


def _list_sources(path: Path) -> list[str | bytes]:
    """Return the GDAL path or the content of each data source in the file at `path`."""
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return [read_text(path, MAX_FILE_BYTES).encode()]  # GDAL reads JSON only as UTF-8
    if suffix not in (".zip", ".kmz"):
        return [str(path.absolute())]
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not Path(member.filename).name.startswith(".")]
        if sum(member.file_size for member in members) > MAX_FILE_BYTES:
            raise ValueError(f"its contents are larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        names = [member.filename for member in members]
        # Given the archive itself, GDAL omits the fields of a KML schema and the shapefiles in subdirectories.
        return [
            *(archive.read(name) for name in names if name.lower().endswith(".kml")),
            *(f"/vsizip/{path.absolute()}/{name}" for name in names if name.lower().endswith(".shp")),
        ]


def _read_layer(source: str | bytes, layer_index: int, layer_name: str) -> Iterator[PolygonFeature]:
    read_layer = partial(pyogrio.raw.read, source, layer=layer_index, force_2d=True, datetime_as_string=True)
    info, _, geometries, columns = read_layer()
    if info["encoding"] == UNDECLARED_ENCODING:
        texts = [value for column in (info["fields"], *columns) for value in column if isinstance(value, str)]
        encoding = detect_encoding(" ".join(texts).encode(UNDECLARED_ENCODING))
        info, _, geometries, columns = read_layer(encoding=encoding.replace("_", "-"))
    if not info["crs"]:
        raise ValueError(f"layer '{layer_name}' has no coordinate reference system. Assign one in a GIS program.")
    crs = pyproj.CRS(info["crs"])
    transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    for index, geometry in enumerate(shapely.from_wkb(geometries, on_invalid="fix")):
        if geometry is None:  # GDAL also reports malformed coordinates in this way
            raise ValueError(f"feature {index + 1} of layer '{layer_name}' has no valid geometry. Repair or delete it.")
        if not (polygons := list(_extract_polygons(geometry))):
            continue
        geometry = shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))
        if geometry.is_empty:
            continue
        if crs.is_projected:
            geometry = geometry.segmentize(max(MAX_SEGMENT_LENGTH, geometry.length / 10_000))
        geometry = shapely.transform(geometry, transformer.transform, interleaved=False)
        if not (np.abs(shapely.get_coordinates(geometry)) <= (360, 90)).all():
            raise ValueError(f"feature {index + 1} has coordinates outside {crs.name}. Are they swapped or projected?")
        values = (_format_value(column[index]) for column in columns)
        attributes = {name.strip().casefold(): text for name, text in zip(info["fields"], values, strict=True) if text}
        yield PolygonFeature(split_at_antimeridian(geometry), attributes, layer_name)


def _extract_polygons(geometry: Any) -> Iterator[Any]:
    if isinstance(geometry, shapely.Polygon):
        yield geometry
    elif isinstance(geometry, shapely.LineString):
        if geometry.is_closed and len(geometry.coords) > 3:
            yield shapely.Polygon(geometry.coords)
    else:
        for part in getattr(geometry, "geoms", ()):
            yield from _extract_polygons(part)


def _format_value(value: Any) -> str:
    if isinstance(value, float):  # an integer field with a null is read as float
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()
