"""Reading of the file of `--zones`."""

from pathlib import Path

import shapely

from shipdet.errors import InputError
from shipdet.io.vector_files import PolygonFeature, read_polygon_features
from shipdet.register.records import Zone

NAME_FIELDS = ("name", "zone_name", "berth", "label", "title", "名称", "泊位", "zone", "id")
TYPE_FIELDS = ("type", "kind", "zone_type", "category", "class", "类型")
LAND_TYPES = ("land", "陆地")
COORDINATE_DECIMALS = 8


def read_zones(path: Path) -> list[Zone]:
    """Read one zone for each polygon feature in the vector file at `path`."""
    features = read_polygon_features(path)
    if not features:
        raise InputError(f"{path} contains no polygon.", hint="Draw each zone as a polygon.")
    return [_create_zone(feature, number) for number, feature in enumerate(features, 1)]


def _create_zone(feature: PolygonFeature, number: int) -> Zone:
    name = next(filter(None, map(feature.attributes.get, NAME_FIELDS)), "")
    types = list(filter(None, map(feature.attributes.get, TYPE_FIELDS)))
    return Zone(
        name=name or f"{types[0] if types else feature.layer_name} {number}",
        wkt=shapely.to_wkt(feature.geometry, rounding_precision=COORDINATE_DECIMALS),
        is_land=any(text.casefold() in LAND_TYPES for text in types or (name, feature.layer_name)),
    )
