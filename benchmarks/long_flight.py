"""Survey up to 30 minutes of laps over a marina, to check for constant memory use and one row per vessel."""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd
from flights import render_flight, select_dense_scenes
from harness import MACHINE_DESCRIPTION, RESULTS_DIRECTORY, SHIPDET_EXECUTABLE, measure_command

from shipdet.utils.files import write_json

LAP_COUNTS = (1, 10, 90)  # each lap is 20 s

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="a directory with the datasets in data/")
    parser.add_argument("--laps", nargs="+", type=int, default=LAP_COUNTS, help="the lap count of each flight")
    options = parser.parse_args()
    shared_directory = options.shared.resolve()
    flight = render_flight(select_dense_scenes(shared_directory, "smallcraft", 1)[0], 0)
    result = {"machine": MACHINE_DESCRIPTION}
    for lap_count in options.laps:
        with tempfile.TemporaryDirectory(dir=flight.directory.parent) as directory:
            # A survey reads each path once, so every lap is a separate hard link.
            for lap_index, suffix in product(range(lap_count), (".MP4", ".SRT")):
                Path(directory, f"lap{lap_index:03}{suffix}").hardlink_to(flight.video.with_suffix(suffix))
            output_directory = Path(directory, "survey")
            usage = measure_command(SHIPDET_EXECUTABLE, "survey", directory, "--no-video", "--out", output_directory)
            vessels = pd.read_csv(output_directory / "vessels.csv")
            duplicate_count = int(vessels.suspected_duplicate_of.count())
            result[str(lap_count)] = usage | {"rows": len(vessels), "suspected_duplicates": duplicate_count}
    write_json(RESULTS_DIRECTORY / "long-flight.json", result)
    print(json.dumps(result, indent=1))
