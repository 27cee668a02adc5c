"""The model subcommands: detect, export and models."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from shipdet import pretrained
from shipdet.utils.files import format_timestamp
from shipdet.utils.process import suspend_garbage_collection

app = typer.Typer()

FORMAT_HELP = "Also write label files. Those for anylabeling go beside unlabeled images, or with --out, beside copies."


class LabelFormat(StrEnum):
    YOLO = "yolo"
    ANYLABELING = "anylabeling"


class DeviceOption(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    GPU = "gpu"


@app.command()
def detect(
    source: Annotated[Path, typer.Argument(help="An image, a video, or a directory of them.")],
    model: Annotated[
        str, typer.Option(help="overhead, shore, or a file from `shipdet export`.")
    ] = pretrained.DEFAULT_MODEL,
    out: Annotated[
        Path | None, typer.Option(help="The output directory. By default, a new one in runs/detect.")
    ] = None,
    confidence: Annotated[
        float | None, typer.Option(help="The lowest score to report. By default, the model's.")
    ] = None,
    label_format: Annotated[LabelFormat | None, typer.Option("--format", help=FORMAT_HELP)] = None,
    pictures: Annotated[bool, typer.Option(help="Draw the boxes on a copy of each image and video.")] = True,
    tile: Annotated[bool, typer.Option(help="Also search large images in overlapping windows.")] = True,
    refine: Annotated[bool, typer.Option(help="Use the model's refiner, if it has one.")] = True,
    gsd: Annotated[
        float | None, typer.Option(help="Meters per pixel, if known. By default, from a photo's tags.")
    ] = None,
    device: Annotated[DeviceOption, typer.Option(help="auto uses a GPU if ONNX Runtime has one.")] = DeviceOption.AUTO,
) -> None:
    """Find ships, and write a table of boxes and annotated images."""
    from shipdet.inference.detector import Detector
    from shipdet.inference.runner import PrelabelLocation, run_prediction
    from shipdet.utils.logging import console, exit_on_input_error

    prelabels = None
    if label_format is LabelFormat.ANYLABELING:
        in_place = out is None or out.resolve() == (source if source.is_dir() else source.parent).resolve()
        prelabels = PrelabelLocation.IN_PLACE if in_place else PrelabelLocation.WITH_COPIES
    out = out or Path("runs/detect") / format_timestamp()
    with exit_on_input_error():
        detector = Detector(model, confidence, tile, refine, gsd, device.value)
        outcomes = run_prediction(detector, source, out, pictures, label_format is LabelFormat.YOLO, prelabels)
    box_count = sum(outcome.box_count for outcome in outcomes)
    console.print(f"Files: {len(outcomes)}. Boxes: {box_count}. Results: {out}")
    if prelabels:
        label_directory = source if prelabels is PrelabelLocation.IN_PLACE else out / "labels"
        statuses = [outcome.is_prelabeled for outcome in outcomes]
        console.print(f"Pre-labeled: {statuses.count(True)}. Already labeled, and unchanged: {statuses.count(False)}.")
        console.print(f"Open {label_directory} in X-AnyLabeling to correct the boxes.")
    if error_count := sum(outcome.error is not None for outcome in outcomes):
        raise SystemExit(f"Error: {error_count} of the files could not be read. {out / 'errors.csv'} lists them.")


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="A finished run's directory, overhead, shore, or a file from --weights.")],
    int8: Annotated[bool, typer.Option("--int8", help="Quantize to 8 bits: smaller, and faster on a CPU.")] = False,
    out: Annotated[Path | None, typer.Option(help="By default, model.onnx or model-int8.onnx in the run.")] = None,
    data_root: Annotated[
        Path | None, typer.Option(help="The run's data if it has moved; labeled images for weights.")
    ] = None,
    half: Annotated[bool, typer.Option("--half", help="Store weights in 16 bits, for half the file.")] = False,
    weights: Annotated[bool, typer.Option("--weights", help="Also write a .safetensors file to fine-tune.")] = False,
    confidence: Annotated[
        float | None, typer.Option(min=0, max=1, help="The lowest score that it reports by default. 0.25 for a run.")
    ] = None,
) -> None:
    """Write a model as one ONNX file, checked against its checkpoint."""
    from shipdet.errors import InputError
    from shipdet.runs.directory import Run
    from shipdet.utils.logging import console, exit_on_input_error, print_table

    with exit_on_input_error():
        path = Path(run) if Path(run).is_dir() else pretrained.resolve_model_path(run, ".safetensors")
        finished_run = None if path.suffix == ".safetensors" else Run.find_finished(path)
        with suspend_garbage_collection():  # deferred, so that an invalid `run` fails before the slow import
            from shipdet.export import exporter, sources

        if finished_run:
            source = sources.load_run_source(finished_run, data_root)
            out = out or finished_run.directory / ("model-int8.onnx" if int8 else "model.onnx")
        elif data_root and out:
            source = sources.load_weights_source(path, data_root)
        else:
            raise InputError(f"Exporting {run} requires --out, and labeled images as --data-root")
        checkpoint_metrics, export_metrics = exporter.export_model(source, out, int8, half, weights, confidence)
    print_table(
        [
            {"validation": key, "checkpoint": f"{checkpoint_metrics[key]:.3f}", "export": f"{export_metrics[key]:.3f}"}
            for key in checkpoint_metrics
        ]
    )
    console.print(f"Model: {out} ({out.stat().st_size / 1e6:.1f} MB)")


@app.command()
def models(
    classes: Annotated[int, typer.Option(min=1, max=10_000, help="The number of classes, which sizes the head.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print an array of objects.")] = False,
    speed: Annotated[
        bool, typer.Option("--speed", help="Also time each network at that size, on this machine.")
    ] = False,
) -> None:
    """List each model's parameters, and its GFLOPs at 640×640."""
    from shipdet.training.model_summary import summarize_models
    from shipdet.utils.logging import print_table

    rows = summarize_models(classes, speed)
    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        print_table([row | {"parameters": f"{row['parameters']:,}", "gflops": f"{row['gflops']:.2f}"} for row in rows])
