"""The dataset subcommands: check and convert."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from shipdet.errors import InputError, wrap_write_errors
from shipdet.utils.files import check_paths_absent, format_timestamp

app = typer.Typer()

DatasetArgument = Annotated[Path, typer.Argument(help="A directory of images and their labels.")]
SourceFormat = Annotated[
    str | None, typer.Option("--format", help="Which labels to read, if the directory has two kinds.")
]


class TargetFormat(StrEnum):
    YOLO = "yolo"
    VOC = "voc"
    COCO = "coco"
    DOTA = "dota"
    ANYLABELING = "anylabeling"


@app.command()
def check(
    source: DatasetArgument,
    out: Annotated[Path | None, typer.Option(help="The page, or its directory. By default, in runs/check.")] = None,
    label_format: SourceFormat = None,
) -> None:
    """Summarize a labeled dataset, check it for errors, and write an HTML report with thumbnails."""
    from shipdet.annotations.reader import open_dataset
    from shipdet.data.validation import html_report, statistics, validator
    from shipdet.utils.logging import console, exit_on_input_error, print_table

    out = out or Path("runs/check") / format_timestamp()
    out = out if out.suffix.lower() in (".html", ".htm") else out / "check.html"
    with exit_on_input_error():
        check_paths_absent(out)
        dataset = open_dataset(_resolve_directory(source), label_format=label_format)
        check_results = validator.validate_dataset(dataset)
        console.print(statistics.format_dataset_summary(dataset))
        if rows := statistics.compute_class_statistics(dataset.collection):
            print_table(rows)
        dataset.diagnostics.log_warnings()
        with wrap_write_errors(out):
            html_report.write_validation_report(out, dataset, check_results)
        console.print(f"Errors: {len(dataset.diagnostics.errors)}. Open {out}")
        dataset.diagnostics.raise_errors()


@app.command()
def convert(
    source: Annotated[Path, typer.Argument(help="A directory of images and their labels, or a run, for its splits.")],
    destination: Annotated[Path, typer.Argument(help="A new directory, for copies of the images and their labels.")],
    to: Annotated[TargetFormat, typer.Option(case_sensitive=False, help="The format to write.")],
    label_format: SourceFormat = None,
    predictions: Annotated[
        bool, typer.Option("--predictions", help="Write a run's test predictions instead, as yolo, coco or dota.")
    ] = False,
) -> None:
    """Write a labeled dataset in another format, with the same file names, class names and splits."""
    from shipdet.annotations.reader import open_dataset
    from shipdet.data import conversion
    from shipdet.data.validation.statistics import format_dataset_summary
    from shipdet.utils.logging import console, exit_on_input_error

    with exit_on_input_error():
        conversion.validate_destination(source, destination)
        source = _resolve_directory(source)
        if (source / "job.json").is_file():
            from shipdet.data import run_export  # requires the training dependencies

            if predictions:
                run_export.export_predictions(source, destination, to)
                console.print(f"Wrote the test predictions as {to}: {destination}")
                return
            dataset = run_export.open_run_dataset(source)
        elif predictions:
            raise InputError(f"--predictions needs a run directory, but {source} has no job.json.")
        else:
            dataset = open_dataset(source, label_format=label_format)
        console.print(format_dataset_summary(dataset))
        dataset.diagnostics.log_warnings()
        dataset.diagnostics.raise_errors()
        conversion.convert_dataset(dataset, destination, to).log_warnings()
    console.print(f"Wrote classes, boxes and splits, but no other attributes, as {to}: {destination}")


def _resolve_directory(path: Path) -> Path:
    if not path.is_dir():
        raise InputError(f"{path} is not a directory. Give the one that holds both the images and the labels.")
    return path.resolve()
