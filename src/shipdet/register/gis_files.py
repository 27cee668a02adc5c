"""The GIS outputs of a survey: its layers, written as GeoJSON, GeoPackage and KML."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from shipdet.geometry.antimeridian import split_at_antimeridian
from shipdet.geometry.geodesy import Origin
from shipdet.register.coverage import compute_coverage
from shipdet.register.geojson import Feature, build_survey_properties, write_vessel_geojson
from shipdet.register.geopackage import write_geopackage
from shipdet.register.kml import write_kml
from shipdet.register.records import SurveyMetadata
from shipdet.register.storage import Register

GEOPACKAGE_FILE_NAME = "vessels.gpkg"
KML_FILE_NAME = "vessels.kml"


def write_gis_files(directory: Path, register: Register) -> None:
    """Write the GIS files of `register` to its survey `directory`. Without any position, only GeoJSON is written."""
    metadata = register.metadata
    vessels = write_vessel_geojson(directory, register)
    if not metadata.origin and not any(feature["geometry"] for feature in vessels):
        return

    layers = {"vessels": vessels, **_build_survey_layers(metadata)}
    write_kml(directory / KML_FILE_NAME, f"Vessel survey: {metadata.sources[0]}", layers)
    write_geopackage(directory / GEOPACKAGE_FILE_NAME, layers)


def _build_survey_layers(metadata: SurveyMetadata) -> dict[str, list[Feature]]:
    """Return those of the layers `flight_path`, `area_covered` and `zones` that the survey has."""

    if not metadata.origin:
        return {}
    origin = Origin(*metadata.origin)
    survey_properties = build_survey_properties(metadata)

    def create_feature(geometry: Any, **properties: Any) -> Feature:
        return {"geometry": shapely.orient_polygons(geometry), "properties": survey_properties | properties}

    def to_geodetic(geometry: Any) -> Any:
        converted = shapely.transform(geometry, lambda points: np.column_stack(origin.to_geodetic(points)[::-1]))
        return split_at_antimeridian(converted)

    layers = {}
    if len(set(metadata.path)) > 1:
        path = shapely.LineString(metadata.path)
        layers["flight_path"] = [create_feature(to_geodetic(path), duration_s=round(float(metadata.seconds), 1))]
    if metadata.keyframes:  # an older survey did not store what it covered
        coverage = compute_coverage(metadata)
        layers["area_covered"] = [create_feature(to_geodetic(coverage), area_m2=round(coverage.area))]
    if metadata.zones:
        layers["zones"] = [
            create_feature(shapely.from_wkt(zone.wkt), name=zone.name, type="land" if zone.is_land else "water")
            for zone in metadata.zones
        ]
    return layers
