"""The score subcommand."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shipdet.cli.dataset import SourceFormat
from shipdet.errors import InputError

if TYPE_CHECKING:
    from shipdet.annotations.samples import SampleCollection

app = typer.Typer()

PRINTED_METRICS = ("precision", "recall", "mAP50", "mAP75", "mAP50_95")


@app.command()
def score(
    data: Annotated[Path, typer.Argument(help="A labeled directory, or a run directory, for its own splits.")],
    predictions: Annotated[
        list[Path], typer.Argument(help="Directories of YOLO or DOTA task 1 text files, or COCO results files.")
    ],
    protocol: Annotated[str, typer.Option(help="coco, voc07, voc12, dota or probiou.")] = "coco",
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. By default, the split that has the predictions.")
    ] = None,
    label_format: SourceFormat = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="Score only this class of the labels, as NAME or NAME=NEW_NAME. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array with one object per source.")] = False,
) -> None:
    """Score any tool's prediction files against a data set's labels."""
    from shipdet.analysis.scoring import score_prediction_sources
    from shipdet.metrics.protocols import get_protocol
    from shipdet.utils.logging import console, exit_on_input_error, print_table

    with exit_on_input_error(), redirect_stdout(sys.stderr):  # the readers' warnings must not mix with the JSON
        scoring_protocol = get_protocol(protocol)
        class_map = {entry.partition("=")[0]: entry.partition("=")[2] or entry.rstrip("=") for entry in classes or ()}
        collection = _load_collection(data.expanduser(), label_format, class_map)
        records = score_prediction_sources(collection, predictions, split, scoring_protocol)
    if as_json:
        print(json.dumps(records, indent=2))
        return
    console.print(
        f"{records[0]['images']} images (split: {records[0]['split']}). Protocol: {scoring_protocol.description}."
    )
    print_table(
        [
            {key: record[key] for key in ("source", "box_type", "images_without_detections")}
            | {key: f"{record[key]:.4f}" for key in PRINTED_METRICS}
            for record in records
        ]
    )


def _load_collection(directory: Path, label_format: str | None, class_map: dict[str, str]) -> "SampleCollection":
    from shipdet.annotations.reader import read_dataset
    from shipdet.annotations.samples import SampleCollection

    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    if not (directory / "job.json").is_file():
        return read_dataset(directory.resolve(), label_format=label_format, class_map=class_map)
    if class_map:
        raise InputError(f"--class applies to a labeled directory, but {directory} is a run, with its own classes.")

    from shipdet.data.run_samples import load_run_samples
    from shipdet.runs.directory import Run

    run = Run(directory)
    splits = load_run_samples(run)
    return SampleCollection(
        [sample for samples in splits.values() for sample in samples], run.job["class_names"], splits
    )
