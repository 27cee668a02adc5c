"""Measure `shipdet match`: flagging rates, false changes between two flights, AIS memory, and the cost of an edit."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from flight_simulator import START_TIME, Maneuver, simulate_flight

from shipdet.geometry.geodesy import Origin
from shipdet.register.findings import derive_findings
from shipdet.register.license_check import judge_length
from shipdet.register.records import RecordingMetadata, SurveyMetadata, VesselMeasurement, VesselObservation
from shipdet.register.statuses import Status
from shipdet.register.storage import Register, read_register, save_register
from shipdet.register.vessel_lists import ListedVessel
from shipdet.survey.components import SurveyComponent
from shipdet.survey.matching.reference_import import import_references
from shipdet.survey.options import SurveyOptions
from shipdet.survey.pipeline.runner import survey_flight
from shipdet.utils.files import write_json

RESULTS_DIRECTORY = Path(__file__).parent / "results"
TRIAL_COUNT = 100_000
HALF_WIDTHS = (0.02, 0.03, 0.04, 0.045, 0.06, 0.15)
LICENSE_RATIOS = {"compliant": 1, "10% over": 1.1}  # of the true length to the licensed one
STUDENT_DEGREES = 5
STUDENT_QUANTILE = 2.571  # 97.5%, so that the intervals still cover 95%
CHANGES = (Status.NEW, Status.MOVED, Status.MISSING)
MANEUVERS = (
    Maneuver(altitude_m=90),
    Maneuver(altitude_m=75, pitch_deg=-75, yaw_change_deg=60, delay_s=0.2, telemetry_rate_hz=5, compass_error_deg=1.5),
)
SURVEY_OPTIONS = SurveyOptions(video=False, without=[SurveyComponent.HULL_NUMBERS])
GPS_BIAS_M = (3.0, -4.0)
DEPARTURE_STRIDE = 10
ORIGIN = Origin(38.9, 121.7)
AIS_ROW_COUNTS = (100_000, 400_000)
AIS_TARGET_COUNT = 500
VESSEL_COUNT = 5000


def measure_flagging_rates() -> list[dict]:
    """Judge vessels that equal their license or exceed it by 10%, whose 95% intervals are correct."""
    rng = np.random.default_rng(0)
    errors = {
        "normal": rng.normal(size=TRIAL_COUNT) / 1.96,
        "heavy-tailed": rng.standard_t(STUDENT_DEGREES, TRIAL_COUNT) / STUDENT_QUANTILE,
    }
    rows = []
    for distribution, half_width in product(errors, HALF_WIDTHS):
        row = {"errors": distribution, "half_width": half_width}
        factor = 1 + half_width
        for name, ratio in LICENSE_RATIOS.items():
            vessels = (
                ListedVessel(length_m=length_m, length_low_m=length_m / factor, length_high_m=length_m * factor)
                for length_m in (20 * ratio * factor ** errors[distribution]).tolist()
            )
            counts = Counter(judge_length(vessel, 20).status for vessel in vessels)
            row[name] = {status: count / TRIAL_COUNT for status, count in sorted(counts.items())}
        rows.append(row)
    return rows


def erase_vessels(image_path: Path, label_path: Path, output_path: Path) -> int:
    """Paint every `DEPARTURE_STRIDE`th labeled vessel in the water's color, and return their count."""
    scene = cv2.imread(image_path)
    outlines = np.loadtxt(label_path)[::DEPARTURE_STRIDE, 1:].reshape(-1, 4, 2) * scene.shape[1::-1]
    mask = np.zeros(scene.shape[:2], np.uint8)
    for outline in outlines:
        cv2.fillConvexPoly(mask, outline.round().astype(np.int32), 1)
    scene[mask > 0] = np.percentile(scene, 25, axis=(0, 1))
    cv2.imwrite(output_path, scene)
    return len(outlines)


def measure_changes(label_path: Path, directory: Path) -> dict:
    """Survey a marina, then again with another path and a GPS bias, and again after some vessels have left."""
    image_path = label_path.parents[2] / "images" / label_path.parent.name / f"{label_path.stem}.jpg"
    erased_count = erase_vessels(image_path, label_path, directory / "erased.png")
    flights = {"first": (image_path, 0), "unchanged": (image_path, 1), "departures": (directory / "erased.png", 1)}
    row = {"scene": label_path.stem, "erased_count": erased_count}
    for name, (scene_path, index) in flights.items():
        flight_directory = directory / name
        survey_directory = flight_directory / "survey"
        if not flight_directory.exists():
            settings = {"gsd_m": 0.25, "width_px": 960, "duration_s": 15, "seed": index}
            simulate_flight(scene_path, label_path, flight_directory, MANEUVERS[index], **settings)
            survey_flight([str(flight_directory / "flight.MP4")], survey_directory, SURVEY_OPTIONS)
        if name == "first":
            continue
        register = read_register(survey_directory)
        biased_origin = Origin(*register.metadata.origin).to_geodetic(np.array(GPS_BIAS_M))
        register = Register(replace(register.metadata, origin=biased_origin))
        references = import_references(survey_directory, register, previous=directory / "first/survey")
        counts = Counter(finding.status for finding in derive_findings(register, references))
        covered_count = counts.total() - counts[Status.NOT_COVERED]
        row[name] = {**counts, "change_rate": round(sum(counts[status] for status in CHANGES) / covered_count, 4)}
    return row


def create_harbor(directory: Path) -> Register:
    """Save a survey of `VESSEL_COUNT` numbered vessels, in rows of berths that are 5 m apart."""
    rng = np.random.default_rng(0)
    vessels = []
    for index, length_m in enumerate(rng.uniform(8, 20, VESSEL_COUNT).round(2).tolist()):
        box = (index // 100 * 30.0, index % 100 * 5.0, length_m, 4.0, 0.0)
        observation = VesselObservation(source="a.mp4", frame_index=0, time_s=index / 50, corners=[])
        sizes = {"length_m": length_m, "length_low_m": length_m / 1.04, "length_high_m": length_m * 1.04, "beam_m": 4}
        identity = {"id": index + 1, "class_name": "boat", "hull_number_reading": f"AB-{index}"}
        vessels.append(VesselMeasurement(box=box, observations=[observation], **identity, **sizes))
    recording = RecordingMetadata(name="a.mp4", start_time=START_TIME.isoformat())
    metadata = SurveyMetadata(
        sources=["a.mp4"], videos=[], model="", class_names=["boat"], metric=True, origin=ORIGIN, seconds=100, path=[],
        notes=[], problems=[], vessels=vessels, recordings=[recording],
    )  # fmt: skip
    register = Register(metadata)
    save_register(directory, register)
    return register


def write_ais_log(path: Path, row_count: int) -> None:
    """Write the worst case for memory: every row is in the harbor, within the period that is searched."""
    points = np.array([(index // 10 * 30.0, index % 10 * 50.0) for index in range(AIS_TARGET_COUNT)])
    positions = [f"{latitude:.6f},{longitude:.6f}" for latitude, longitude in np.transpose(ORIGIN.to_geodetic(points))]
    with path.open("w") as file:
        file.write("MMSI,BaseDateTime,LAT,LON,SOG,COG,Heading\n")
        for delay_s in np.linspace(-600, 600, row_count // AIS_TARGET_COUNT).tolist():
            text = (START_TIME + timedelta(seconds=delay_s)).isoformat()
            file.writelines(f"{412_000_000 + index},{text},{cells},0,0,90\n" for index, cells in enumerate(positions))


def measure_ais_memory(directory: Path) -> dict:
    """Return the command's peak memory for two sizes of log, and its linear extrapolation to ten million rows."""
    import resource  # Unix only

    create_harbor(directory)
    peaks_mb = []
    for row_count in AIS_ROW_COUNTS:
        write_ais_log(directory / "ais.csv", row_count)
        arguments = ["match", str(directory), "--ais", str(directory / "ais.csv"), "--utc-offset", "0"]
        subprocess.run([sys.executable, "-m", "shipdet.cli", *arguments], check=True, stdout=subprocess.DEVNULL)
        peaks_mb.append(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
    extrapolated_mb = np.polyval(np.polyfit(AIS_ROW_COUNTS, peaks_mb, 1), 10**7)
    return {"row_counts": AIS_ROW_COUNTS, "peaks_mb": peaks_mb, "ten_million_rows_mb": round(extrapolated_mb)}


def measure_edit_time(directory: Path) -> dict:
    """Return the median CPU time in which the findings of `VESSEL_COUNT` vessels are derived from all references."""
    register = create_harbor(directory)
    write_ais_log(directory / "ais.csv", AIS_TARGET_COUNT * 21)
    lines = (f"{vessel.hull_number_reading},{vessel.length_m}\n" for vessel in register.metadata.vessels[:-500])
    (directory / "licenses.csv").write_text("hull_number,length_m\n" + "".join(lines))
    files = {"licenses": directory / "licenses.csv", "ais": directory / "ais.csv", "previous": directory}
    references = import_references(directory, register, utc_offset_h=0, **files)
    durations_s = []
    for _ in range(9):
        start_s = time.process_time()
        derive_findings(register, references)
        durations_s.append(time.process_time() - start_s)
    return {"vessel_count": VESSEL_COUNT, "cpu_ms": round(1000 * np.median(durations_s))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["flagging", "changes", "memory", "edit"])
    parser.add_argument("paths", type=Path, nargs="*", help="YOLO-OBB labels for `changes`.")
    parser.add_argument("--cache", type=Path, help="For `changes`: a directory that keeps the flights and surveys.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.cache or Path(temporary_directory)
        if arguments.part == "changes":
            result = []
            for path in arguments.paths:
                (directory / path.stem).mkdir(parents=True, exist_ok=True)
                result.append(measure_changes(path, directory / path.stem))
        elif arguments.part == "flagging":
            result = measure_flagging_rates()
        else:
            result = {"memory": measure_ais_memory, "edit": measure_edit_time}[arguments.part](directory)
    print(json.dumps(result))
    write_json(RESULTS_DIRECTORY / f"verdicts-{arguments.part}.json", result)


if __name__ == "__main__":
    main()
