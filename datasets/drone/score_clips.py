"""Survey the real clips of clips.yaml with default settings, and compare each register with the labeled vessels."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import yaml
from build import CLONES_DIRECTORY, Record, clone_repository, extract_source_file

from shipdet.io.csv_tables import TableRow, read_table
from shipdet.io.video import Video, open_video_writer
from shipdet.survey.sources.detections import CORNER_COLUMNS

MAX_FRAME_DISTANCE = 8  # between a labeled frame and the row of tracks.csv that is compared with it
MAX_LENGTH_RATIO = 2.5


def write_clip(clip: Record, clones_directory: Path, directory: Path) -> Path:
    """Write the clip's frames to `directory`. The file is only re-encoded if it has other frames too."""
    clone_repository(clip["repository"], clones_directory)
    path = extract_source_file(clip, clones_directory, directory)
    with av.open(path) as container:
        frame_count = sum(1 for packet in container.demux(video=0) if packet.size)
    if clip["first_frame"] == 0 and clip["last_frame"] + 1 >= frame_count:
        return path
    video = Video(path)
    with open_video_writer(directory / "trimmed.mp4", video.frame_rate) as add_frame:
        for index, frame in enumerate(islice(video, clip["first_frame"], clip["last_frame"] + 1)):
            add_frame(frame._replace(time_s=float(index / video.frame_rate)))
    return directory / "trimmed.mp4"


def count_matches(vessel: Record, first_frame: int, track_rows: list[TableRow]) -> Counter[str]:
    """Count, for each register id, the vessel's labeled frames in which that id's box lies on it."""
    matches: Counter[str] = Counter()
    for frame_index, (x, y, length_px) in vessel["positions"].items():
        distances = [abs(row.parse_number("frame") + first_frame - frame_index) for row in track_rows]
        rows_by_id = {
            track_rows[index].get_text("id"): track_rows[index]
            for index in np.argsort(distances)[::-1]
            if distances[index] <= MAX_FRAME_DISTANCE
        }
        for vessel_id, row in rows_by_id.items():
            corners = np.array([row.parse_number(column) for column in CORNER_COLUMNS]).reshape(4, 2)
            length_ratio = np.linalg.norm(corners[1:3] - corners[:2], axis=1).max() / length_px
            is_near = np.linalg.norm(corners.mean(axis=0) - (x, y)) <= length_px / 2
            matches[vessel_id] += bool(is_near and 1 / MAX_LENGTH_RATIO <= length_ratio <= MAX_LENGTH_RATIO)
    return +matches


def score_survey(clip: Record, survey_directory: Path) -> dict[str, Any]:
    """Assign each register row to the vessel that it matches most often. `other_rows` match no labeled vessel."""
    track_rows = read_table(survey_directory / "tracks.csv", ["frame", "id", *CORNER_COLUMNS])
    vessels = clip["prominent_vessels"] + clip["minor_vessels"]
    matches = [count_matches(vessel, clip["first_frame"], track_rows) for vessel in vessels]
    row_counts = np.zeros(len(vessels), int)
    other_rows = []
    for row in read_table(survey_directory / "vessels.csv", ["id"]):
        votes = [vessel_matches[row.get_text("id")] for vessel_matches in matches]
        if any(votes):
            row_counts[np.argmax(votes)] += 1
        else:
            other_rows.append(int(row.get_text("id")))
    prominent_count = len(clip["prominent_vessels"])
    return {
        "rows_per_prominent_vessel": row_counts[:prominent_count].tolist(),
        "rows_of_minor_vessels": int(row_counts[prominent_count:].sum()),
        "other_rows": other_rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--model", default="overhead")
    parser.add_argument("--role", choices=["development", "test"], default="test")
    parser.add_argument("--clones", type=Path, default=CLONES_DIRECTORY)
    arguments = parser.parse_args()
    results = {}
    for clip in yaml.safe_load(Path(__file__).with_name("clips.yaml").read_text())["clips"]:
        if clip["role"] != arguments.role:
            continue
        directory = arguments.output_directory / clip["name"]
        directory.mkdir(parents=True)
        video_path = write_clip(clip, arguments.clones, directory)
        options = ["--model", arguments.model, "--out", directory / "survey", "--no-video"]
        subprocess.run(
            [sys.executable, "-m", "shipdet.cli", "survey", video_path, *options], check=True, stdout=sys.stderr
        )
        results[clip["name"]] = score_survey(clip, directory / "survey")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
