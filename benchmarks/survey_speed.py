"""Time `shipdet survey` end to end, against video decoding alone and Ultralytics' `track`. Use an idle machine."""

import argparse
import json
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import av
from flights import SCENE_GSD_M, create_marina_mosaic, render_flight, select_dense_scenes
from harness import (
    BASELINE_IMAGE_SIZE,
    BASELINES,
    MACHINE_DESCRIPTION,
    RESULTS_DIRECTORY,
    SHIPDET_EXECUTABLE,
    SINGLE_CORE_ENVIRONMENT,
    BenchmarkContext,
    measure_command,
    run_baseline_task,
)

from shipdet.io.video import Video
from shipdet.utils.files import write_json

SURVEY_FLAGS = {
    "no video": ["--no-video"],
    "no video, no hull numbers": ["--no-video", "--without", "hull-numbers"],
    "video": [],
}


def measure_decoding_time(path: Path) -> float:
    """Return the seconds that decoding every frame takes on all cores, without any color conversion."""
    start_time_s = time.perf_counter()
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass
    return time.perf_counter() - start_time_s


def prepare_baseline(context: BenchmarkContext, baseline: str) -> Path:
    """Train and export `baseline`, unless that is cached, and return its run directory."""
    directory = context.train_baseline(baseline)
    if not (directory / "inference.json").exists():
        run_baseline_task("infer", SINGLE_CORE_ENVIRONMENT, data=context.data, out=directory, size=BASELINE_IMAGE_SIZE)
    return directory


def measure_flight(path: Path, baseline_directories: Mapping[str, Path], repeat_count: int) -> dict[str, Any]:
    """Return the times of one flight. A survey's include start-up, and a baseline's frame rate does not."""
    video = Video(path)
    decoding_s = statistics.median(measure_decoding_time(path) for _ in range(repeat_count))
    baseline_rates = {}
    for baseline, directory in baseline_directories.items():
        run_baseline_task("track", data=path, out=directory)
        baseline_rates[baseline] = round(json.loads((directory / "track.json").read_text()), 1)
    result = {"flight_seconds": video.duration_s, "decoding_seconds": round(decoding_s, 2), "track_fps": baseline_rates}
    for name, flags in SURVEY_FLAGS.items():
        row = measure_command(SHIPDET_EXECUTABLE, "survey", path, *flags, repeats=repeat_count)
        row["times_decoding"] = round(row["seconds"] / decoding_s, 2)
        row["times_real_time"] = round(video.duration_s / row["seconds"], 2)
        if baseline_rates:
            frame_rate = video.duration_s * video.frame_rate / row["seconds"]
            row["times_track"] = round(frame_rate / max(baseline_rates.values()), 2)
        result[name] = row
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="a directory with the datasets in data/")
    parser.add_argument("--peers", nargs="*", choices=BASELINES, default=BASELINES, help="no value skips the baselines")
    parser.add_argument("--repeats", type=int, default=3, help="of each 1080p measurement; the median is reported")
    options = parser.parse_args()
    shared_directory = options.shared.resolve()
    context = BenchmarkContext("hrsc2016", shared_directory)
    baseline_directories = {baseline: prepare_baseline(context, baseline) for baseline in options.peers}
    scenes = {name: select_dense_scenes(shared_directory, name, 1)[0] for name in SCENE_GSD_M}
    flights = {name: render_flight(label_path, 0) for name, label_path in scenes.items()}
    flights["400 boats"] = render_flight(create_marina_mosaic(shared_directory), 0, seconds=30)
    flight_4k = render_flight(scenes["hrsc2016"], 0, width=3840)

    result: dict[str, Any] = {"machine": MACHINE_DESCRIPTION}
    for name, flight in flights.items():
        result[name] = measure_flight(flight.video, baseline_directories, options.repeats)
    result["hrsc2016, 4K"] = measure_flight(flight_4k.video, {}, 1)
    write_json(RESULTS_DIRECTORY / "survey-speed.json", result)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
