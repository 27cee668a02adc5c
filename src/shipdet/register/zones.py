"""Assignment of vessels to harbor, berth and land zones."""

from collections.abc import Sequence

from shipdet.register.records import VesselMeasurement, Zone


class ZoneIndex:
    """A spatial index of `zones`. Without zones, it does not import shapely."""

    def __init__(self, zones: Sequence[Zone]) -> None:
        self._zones = zones
        if zones:
            import shapely

            self._tree = shapely.STRtree(shapely.from_wkt([zone.wkt for zone in zones]))

    def find_zones(self, latitude: float | None, longitude: float | None) -> list[Zone]:
        """Return the zones that contain the position, in descending order of area."""
        if not self._zones or latitude is None or longitude is None:
            return []
        import shapely

        indices = self._tree.query(shapely.Point(longitude, latitude), "intersects").tolist()
        indices.sort(key=lambda index: (-self._tree.geometries[index].area, index))
        return [self._zones[index] for index in indices]

    def format_zone_names(self, latitude: float | None, longitude: float | None) -> str:
        """Return the value of `VesselRecord.zone_name` at a position, such as `North Harbor / Berth 4`."""
        return " / ".join(dict.fromkeys(zone.name for zone in self.find_zones(latitude, longitude)))

    def find_land_ids(self, vessels: Sequence[VesselMeasurement]) -> set[int]:
        """Return the ids of the `vessels` whose smallest enclosing zone is land. A dock may lie inside a land zone."""
        return {
            vessel.id
            for vessel in vessels
            if (zones := self.find_zones(vessel.latitude, vessel.longitude)) and zones[-1].is_land
        }
