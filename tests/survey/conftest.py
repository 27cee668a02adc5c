import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from shipdet.cli import app
from shipdet.data.harbours.flight import FlightPlan, write_flight

METERS_PER_DEGREE = np.array([111_013, 86_750])


@pytest.fixture(scope="session")
def flight(tmp_path_factory):
    """Flight with an oblique, yawing camera, delayed telemetry and a compass bias. Shared: copy before modifying."""
    directory = tmp_path_factory.mktemp("flights") / "飞行 (1)"
    write_flight(
        directory,
        FlightPlan(duration_s=16, width_px=800, frame_rate=8, pitch_deg=-65, delay_s=0.2, compass_error_deg=2),
    )
    return directory


@pytest.fixture(scope="session")
def truth(flight):
    table = pd.read_csv(flight / "truth.csv")
    return table[table.seconds_in_view > 0]


@pytest.fixture(scope="session")
def shipdet():
    def run_cli(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run_cli


@pytest.fixture(scope="session")
def exact(flight):
    """CLI flags for the ground-truth boxes and the exact scale."""
    return ["--boxes", flight / "boxes.csv", "--focal-px", 600, "--takeoff-height", 0, "--deck-height", 1.5]


@pytest.fixture(scope="session")
def surveyed(shipdet, flight, exact, tmp_path_factory):
    """Output directory of a survey of `flight`. Shared: copy before modifying."""
    output_directory = tmp_path_factory.mktemp("surveys") / "港口"
    shipdet("survey", flight / "flight.MP4", "--out", output_directory, *exact)
    return output_directory


@pytest.fixture(scope="session")
def moored_pairs(truth):
    def match_moored_vessels(directory):
        """Return the register's moored vessels, their nearest ground-truth rows, and the distances in meters."""
        vessels = pd.read_csv(directory / "vessels.csv").query("speed_m_s == 0")
        moored, position_columns = truth[truth.speed_m_s == 0], ["latitude", "longitude"]
        distances_m = np.linalg.norm(
            (vessels[position_columns].values[:, None] - moored[position_columns].values) * METERS_PER_DEGREE, axis=2
        )
        return vessels, moored.iloc[distances_m.argmin(axis=1)], distances_m.min(axis=1)

    return match_moored_vessels
