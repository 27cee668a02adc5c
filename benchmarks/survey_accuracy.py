"""Measure vessel recall, size errors and interval coverage on simulated flights."""

import argparse
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np
import pandas as pd
from flight_simulator import CORNER_COLUMNS, score_register
from flights import MANEUVERS, SCENE_GSD_M, render_field_flight, render_flight, select_dense_scenes
from harness import RESULTS_DIRECTORY

from shipdet import pretrained
from shipdet.register.license_check import compute_length_bounds
from shipdet.register.vessel_lists import ListedVessel
from shipdet.survey.components import SurveyComponent
from shipdet.survey.options import SurveyOptions
from shipdet.survey.pipeline.runner import survey_flight
from shipdet.utils.files import write_json
from shipdet.utils.process import get_cpu_count

FIELD_FLIGHT_COUNT = 24
MARINA_COUNT = 2
MARINA_MANEUVERS = (0, 1)  # indices in `MANEUVERS`: nadir, and at -60 degrees, both while turning
MIN_LARGE_LENGTH_M = 12
OVERSIZE_RATIO = 1.1
SIZE_COLUMNS = ["length_m", "length_low_m", "length_high_m"]
BASE_OPTIONS = SurveyOptions(video=False, without=[SurveyComponent.HULL_NUMBERS])


def summarize_lengths(table: pd.DataFrame) -> dict[str, float]:
    """Summarize `table`, which has `SIZE_COLUMNS` and `true_length_m` for each measured vessel."""
    vessels = [ListedVessel(**sizes) for sizes in table[SIZE_COLUMNS].to_dict("records")]
    lower_bounds_m = np.array([compute_length_bounds(vessel)[0] for vessel in vessels])
    half_widths = (table.length_high_m - table.length_low_m) / table.length_m / 2
    return {
        "vessels": len(table),
        "length_error": (table.length_m / table.true_length_m - 1).abs().mean(),
        "inside_interval": table.true_length_m.between(table.length_low_m, table.length_high_m).mean(),
        "half_width": half_widths.median(),
        "oversize_flagged": (lower_bounds_m > table.true_length_m / OVERSIZE_RATIO).mean(),
        "compliant_flagged": (lower_bounds_m > table.true_length_m).mean(),
    }


def summarize_by_length(table: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Apply `summarize_lengths` to all vessels, and to those over `MIN_LARGE_LENGTH_M`."""
    large = table[table.true_length_m > MIN_LARGE_LENGTH_M]
    return {"all": summarize_lengths(table), "over_12_m": summarize_lengths(large)}


def survey_scene(
    scene: tuple[Path, int], variant_names: list[str], model: str, width_px: int
) -> list[tuple[dict, pd.DataFrame]]:
    """Fly `scene`, a label path and an index in `MANEUVERS`. Return the metrics and the vessels of each variant."""
    label_path, maneuver_index = scene
    flight = render_flight(label_path, maneuver_index, width_px)
    variants = {
        "no flags": replace(BASE_OPTIONS, model=model),
        "true boxes, no flags": replace(BASE_OPTIONS, boxes=flight.directory / "boxes.csv"),
    }
    setting = {
        "scenes": label_path.parents[2].name,
        "scene": label_path.stem,
        "flight": list(MANEUVERS)[maneuver_index],
    }
    results = []
    for name in variant_names:
        with tempfile.TemporaryDirectory() as output_directory:
            records = survey_flight([str(flight.video)], Path(output_directory), variants[name]).records
            metrics, vessels = score_register(flight.directory, Path(output_directory) / "vessels.csv")
        moving_count = sum(bool(record.speed_m_s) for record in records)
        row = setting | {"variant": name, **metrics, "moving_count": moving_count}
        print(row, flush=True)
        results.append((row, vessels))
    return results


def evaluate_scenes(
    executor: Executor, scenes: list[tuple[Path, int]], variant_names: list[str], model: str, width_px: int
) -> dict[str, list[dict]]:
    """Return the metrics of each flight over `scenes`, and those of all vessels of each data set and variant."""
    survey = partial(survey_scene, variant_names=variant_names, model=model, width_px=width_px)
    rows, tables = zip(*chain.from_iterable(executor.map(survey, scenes)), strict=True)
    totals = []
    for (name, variant), group in pd.DataFrame(rows).groupby(["scenes", "variant"]):
        vessels = pd.concat([tables[index] for index in group.index], ignore_index=True)
        rates = {column: np.average(group[column], weights=group.vessels) for column in ("found", "extra")}
        beam_error = (vessels.beam_m / vessels.true_beam_m - 1).abs().mean()
        total = {"scenes": name, "variant": variant, **rates, "beam_error": beam_error, **summarize_by_length(vessels)}
        print(total)
        totals.append(total)
    return {"totals": totals, "flights": list(rows)}


def survey_field_flight(seed: int) -> list[dict]:
    """Survey a generated flight with its true boxes and no flags. Return one row for each measured vessel."""
    flight = render_field_flight(seed)
    options = replace(BASE_OPTIONS, boxes=flight.directory / "boxes.csv")
    with tempfile.TemporaryDirectory() as output_directory:
        records = survey_flight([str(flight.video)], Path(output_directory), options).records
    boxes = pd.read_csv(flight.directory / "boxes.csv")
    true_lengths_m = pd.read_csv(flight.directory / "truth.csv", index_col="id").length_m
    rows = []
    for record in filter(lambda record: record.length_m, records):
        observation = record.observations[0]
        candidates = boxes[boxes.frame == observation.frame_index]
        offsets_px = candidates[CORNER_COLUMNS].to_numpy().reshape(-1, 4, 2).mean(1) - np.mean(observation.corners, 0)
        sizes = {name: getattr(record, name) for name in SIZE_COLUMNS}
        true_length_m = true_lengths_m[candidates.id.iloc[np.linalg.norm(offsets_px, axis=1).argmin()]]
        rows.append({"seed": seed, **sizes, "true_length_m": true_length_m})
    return rows


def evaluate_field_flights(executor: Executor, first_seed: int) -> dict:
    """Measure the scale's accuracy with a wrong lens, a quay, varied decks, swinging vessels and GPS drift."""
    seeds = range(first_seed, first_seed + FIELD_FLIGHT_COUNT)
    table = pd.DataFrame([row for rows in executor.map(survey_field_flight, seeds) for row in rows])
    errors = (table.length_m / table.true_length_m - 1).abs()
    worst_error = errors.groupby(table.seed).mean().max()
    return {"flights": len(seeds), "worst_flight_length_error": worst_error, **summarize_by_length(table)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="a directory with the data sets in data/")
    parser.add_argument("--only", choices=["real", "marinas", "generated"], help="marinas runs only if it is named")
    parser.add_argument("--model", default=pretrained.DEFAULT_MODEL, help="the model for flights over real scenes")
    parser.add_argument("--width", type=int, default=1920, help="the frame width of those flights, in pixels")
    parser.add_argument("--seed", type=int, default=0, help="that of the first generated flight")
    options = parser.parse_args()
    shared_directory = options.shared.resolve()
    with ProcessPoolExecutor(get_cpu_count()) as executor:
        if options.only in (None, "real"):
            scenes = [
                (label_path, maneuver_index)
                for name in SCENE_GSD_M
                for maneuver_index, label_path in enumerate(select_dense_scenes(shared_directory, name, len(MANEUVERS)))
            ]
            variant_names = ["no flags", "true boxes, no flags"]
            result = evaluate_scenes(executor, scenes, variant_names, options.model, options.width)
            write_json(RESULTS_DIRECTORY / "survey-real-scenes.json", result)
        if options.only == "marinas":
            scenes = list(product(select_dense_scenes(shared_directory, "smallcraft", MARINA_COUNT), MARINA_MANEUVERS))
            result = evaluate_scenes(executor, scenes, ["no flags"], options.model, options.width)
            write_json(RESULTS_DIRECTORY / "survey-marinas.json", result)
        if options.only in (None, "generated"):
            result = evaluate_field_flights(executor, options.seed)
            write_json(RESULTS_DIRECTORY / "survey-generated.json", result)
            print(result)


if __name__ == "__main__":
    main()
