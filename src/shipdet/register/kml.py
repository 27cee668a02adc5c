"""KML output for Google Earth, with unfilled outlines so that the imagery stays visible."""

import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import shapely

from shipdet.register.geojson import COORDINATE_DECIMALS, Feature
from shipdet.utils.files import write_text

NAMESPACE = "http://www.opengis.net/kml/2.2"
# Alpha, blue, green and red.
COLOR_BY_LAYER = {"vessels": "ff00ffff", "flight_path": "ffffffff", "area_covered": "ffffc800", "zones": "ff00a5ff"}
INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_kml(path: Path, title: str, layers: Mapping[str, Sequence[Feature]]) -> None:
    """Write each of `layers` to `path` as a KML `Folder`. Features without a geometry are omitted."""
    root = Element("kml", xmlns=NAMESPACE)
    document = _add_element(root, "Document")
    _add_element(document, "name", title)
    for name in layers:
        style = SubElement(document, "Style", id=name)
        line_style = _add_element(style, "LineStyle")
        _add_element(line_style, "color", COLOR_BY_LAYER[name])
        _add_element(line_style, "width", "2")
        _add_element(style, "PolyStyle/color", "01ffffff")  # not fully transparent, so that the interior is clickable
        _add_element(style, "BalloonStyle/text", "$[description]")
    for name, features in layers.items():
        layer_element = _add_element(document, "Folder")
        _add_element(layer_element, "name", name)
        for feature in features:
            if feature["geometry"]:
                _add_placemark(layer_element, name, feature)
    text = tostring(root, encoding="unicode")
    write_text(path, '<?xml version="1.0" encoding="UTF-8"?>\n' + INVALID_XML_CHARACTER.sub(" ", text))


def _add_element(parent: Element, tags: str, text: str | None = None) -> Element:
    """Add the nested elements `tags`, which are separated by slashes, and return the innermost."""
    for tag in tags.split("/"):
        parent = SubElement(parent, tag)
    parent.text = text
    return parent


def _add_placemark(parent: Element, layer_name: str, feature: Feature) -> None:
    properties = {key: str(value) for key, value in feature["properties"].items() if value not in (None, "")}
    placemark = _add_element(parent, "Placemark")
    _add_element(placemark, "name", properties.get("id") or properties.get("name") or layer_name)
    # Viewers render a description as HTML.
    lines = (html.escape(f"{key}: {value}") for key, value in properties.items())
    _add_element(placemark, "description", "<br>".join(lines))
    if date := properties.get("survey_date"):
        _add_element(placemark, "TimeStamp/when", date)
    _add_element(placemark, "styleUrl", f"#{layer_name}")
    extended_data = _add_element(placemark, "ExtendedData")
    for key, value in properties.items():
        _add_element(SubElement(extended_data, "Data", name=key), "value", value)
    _add_geometry(placemark, shapely.geometry.shape(feature["geometry"]))


def _add_geometry(parent: Element, geometry: Any) -> None:
    if isinstance(geometry, shapely.Point | shapely.LineString):
        _add_element(parent, f"{geometry.geom_type}/coordinates", _format_coordinates(geometry))
    elif isinstance(geometry, shapely.Polygon):
        polygon = _add_element(parent, "Polygon")
        _add_element(polygon, "outerBoundaryIs/LinearRing/coordinates", _format_coordinates(geometry.exterior))
        for ring in geometry.interiors:
            _add_element(polygon, "innerBoundaryIs/LinearRing/coordinates", _format_coordinates(ring))
    else:
        collection = _add_element(parent, "MultiGeometry")
        for part in geometry.geoms:
            _add_geometry(collection, part)


def _format_coordinates(geometry: Any) -> str:
    return " ".join(f"{x:.{COORDINATE_DECIMALS}f},{y:.{COORDINATE_DECIMALS}f}" for x, y in geometry.coords)
