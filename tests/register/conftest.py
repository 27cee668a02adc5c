import csv

import numpy as np
import pytest

from shipdet.geometry.geodesy import Origin
from shipdet.register.columns import round_fields
from shipdet.register.records import SurveyMetadata, VesselMeasurement
from shipdet.register.storage import Register, read_register, save_register

ORIGIN = Origin(43.5, 16.4)


@pytest.fixture
def survey_directory(tmp_path):
    """A survey of three vessels that point east, are 20, 12.2 and 30 m long, and lie 40 m apart."""
    vessels = []
    for vessel_id, length_m in enumerate([20, 12.2, 30], 1):
        latitude, longitude = ORIGIN.to_geodetic(np.array([40.0 * vessel_id, 0]))
        fields = {"length_m": length_m, "length_low_m": length_m * 0.95, "length_high_m": length_m / 0.95}
        fields |= {"beam_m": 4, "beam_low_m": 3.8, "beam_high_m": 4.2, "latitude": latitude, "longitude": longitude}
        fields |= {"box": (40 * vessel_id, 0, length_m, 4, 0), "tracks": f"T{vessel_id}"}
        fields["suspected_duplicate_of"] = 1 if vessel_id == 3 else None
        vessels.append(VesselMeasurement(id=vessel_id, class_name="tug", **round_fields(fields)))
    metadata = SurveyMetadata(
        sources=["a.mp4"], videos=[], model="overhead", class_names=["tug"], metric=True, origin=tuple(ORIGIN),
        seconds=1, path=[(0, 0)], notes=[], problems=[], vessels=vessels,
    )  # fmt: skip
    save_register(tmp_path, Register(metadata))
    return tmp_path


@pytest.fixture
def edit_table(survey_directory):
    def edit_and_save(edit_rows, save=True):
        """Call `edit_rows` on the rows of vessels.csv, and return the register that results."""
        path = survey_directory / "vessels.csv"
        rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
        edit_rows(rows)
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(heading for row in rows for heading in row)))
            writer.writeheader()
            writer.writerows(rows)
        register = read_register(survey_directory, "reviewer")
        if save:
            save_register(survey_directory, register)
        return register

    return edit_and_save
