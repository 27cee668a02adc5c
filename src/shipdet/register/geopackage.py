"""GeoPackage 1.2 output, with one geometry type in each layer, which ArcGIS requires.

It is written with sqlite3, because importing pyogrio loads GDAL and pandas, which would slow every survey.
"""

import errno
import sqlite3
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import shapely

from shipdet.register.columns import COLUMNS
from shipdet.register.geojson import Feature
from shipdet.utils.files import write_atomically

WGS_84 = 4326
GEOMETRY_HEADER = struct.pack("<2sBBi", b"GP", 0, 1, WGS_84)  # version 0; little-endian, without an envelope
SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(b"GPKG")};
PRAGMA user_version = 10200;
PRAGMA journal_mode = OFF;
CREATE TABLE gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT
);
INSERT INTO gpkg_spatial_ref_sys VALUES
    ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined', NULL),
    ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined', NULL),
    ('WGS 84', {WGS_84}, 'EPSG', {WGS_84}, 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
        || 'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]', NULL);
CREATE TABLE gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE, description TEXT DEFAULT '',
    last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER REFERENCES gpkg_spatial_ref_sys(srs_id)
);
CREATE TABLE gpkg_geometry_columns (
    table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents(table_name), column_name TEXT NOT NULL,
    geometry_type_name TEXT NOT NULL, srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys(srs_id),
    z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name)
);
"""
SQL_TYPES: dict[type, str] = {str: "TEXT", int: "INTEGER", float: "REAL"}
RESERVED_NAMES = ("fid", "geom")
# The types of the numeric fields, so that a field without values has the same type in every survey.
FIELD_TYPES: dict[str, type] = {
    **{column.heading: float if column.decimals else int for column in COLUMNS if column.decimals is not None},
    "heading_deg": int,
}


def write_geopackage(path: Path, layers: Mapping[str, Sequence[Feature]]) -> None:
    """Write `layers` to `path`. Those of `vessels` become outlines, and a further layer `positions` of points."""
    try:
        with write_atomically(path) as temporary_path, closing(sqlite3.connect(temporary_path)) as database, database:
            database.executescript(SCHEMA)
            for name, features in layers.items():
                _write_features(database, name, features)
    except sqlite3.Error as error:
        raise OSError(errno.EIO, str(error)) from error


def _write_features(database: sqlite3.Connection, name: str, features: Sequence[Feature]) -> None:
    rows = [feature["properties"] for feature in features]
    geometries = [feature["geometry"] and shapely.geometry.shape(feature["geometry"]) for feature in features]
    if name != "vessels":
        _write_layer(database, name, "MULTILINESTRING" if name == "flight_path" else "MULTIPOLYGON", geometries, rows)
        return
    outlines = [geometry if geometry and geometry.area else None for geometry in geometries]
    positions = [(row["longitude"], row["latitude"]) for row in rows]
    points = [None if None in position else shapely.Point(position) for position in positions]
    _write_layer(database, name, "MULTIPOLYGON", outlines, rows)
    _write_layer(database, "positions", "POINT", points, rows)


def _write_layer(
    database: sqlite3.Connection,
    name: str,
    geometry_type: str,
    geometries: Sequence[Any],
    rows: Sequence[Mapping[str, Any]],
) -> None:
    headings = list(rows[0]) if rows else [column.heading for column in COLUMNS]
    field_types = [_select_field_type(heading, [row[heading] for row in rows]) for heading in headings]
    definitions = ["fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL", f"geom {geometry_type}"]
    for field_name, field_type in zip(_make_unique_names(headings), field_types, strict=True):
        definitions.append(f"{_quote_identifier(field_name)} {SQL_TYPES[field_type]}")
    table = _quote_identifier(name)
    database.execute(f"CREATE TABLE {table} ({', '.join(definitions)})")
    database.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id) VALUES (?, 'features', ?, ?)",
        (name, name, WGS_84),
    )
    database.execute("INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)", (name, geometry_type, WGS_84))
    statement = f"INSERT INTO {table} VALUES (NULL, ?{', ?' * len(headings)})"
    for geometry, row in zip(geometries, rows, strict=True):
        values = [
            None if row[heading] is None else field_type(row[heading])
            for heading, field_type in zip(headings, field_types, strict=True)
        ]
        database.execute(statement, [_encode_geometry(geometry), *values])


def _encode_geometry(geometry: Any) -> bytes | None:
    """Return the GeoPackage binary of `geometry`. A polygon or a line becomes a collection of one."""
    if not geometry:
        return None
    if geometry.geom_type == "Polygon":
        geometry = shapely.MultiPolygon([geometry])
    elif geometry.geom_type == "LineString":
        geometry = shapely.MultiLineString([geometry])
    return GEOMETRY_HEADER + shapely.to_wkb(geometry)


def _select_field_type(heading: str, values: Sequence[Any]) -> type:
    value_types = {type(value) for value in values if value is not None}
    if str in value_types or not (value_types or heading in FIELD_TYPES):
        return str
    return FIELD_TYPES.get(heading, int if value_types == {int} else float)


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _make_unique_names(headings: Iterable[str]) -> list[str]:
    """Return `headings` with underscores appended to those that SQLite, which ignores case, would confuse."""
    used_names = set(RESERVED_NAMES)
    names = []
    for name in headings:
        while name.casefold() in used_names:
            name += "_"
        used_names.add(name.casefold())
        names.append(name)
    return names
