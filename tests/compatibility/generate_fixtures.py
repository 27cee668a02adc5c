"""Write `version_1.tar.xz` with the code of commit 589270c: `python generate_fixtures.py WORK_DIRECTORY`.

Run it where that commit is installed, with Hydra 1.3. A step whose output exists in WORK_DIRECTORY is skipped.
The fixtures stand for files that users hold, so never regenerate them with later code.
"""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import cv2
import numpy as np

STORED_ROOT = "/fixtures"  # replaces WORK_DIRECTORY in the stored absolute paths
ARCHIVE_PATH = Path(__file__).resolve().with_name("version_1.tar.xz")
OMITTED_NAMES = ("predictions.jpg", "multirun.yaml")  # never read back, and large or full of local paths
IMAGE_SIZE = (128, 96)
# Keel's neck, head, loss and optimizer on a narrow backbone, because MobileNetV4 has a fixed width.
NETWORK = [
    "model=keel",
    "model.backbone._target_=shipdet.models.backbones.csp.CspBackbone",
    "~model.backbone.pretrained",
    "~model.backbone.freeze",
    "+model.backbone.widths=[8,8,16,16,16]",
    "+model.backbone.depths=[1,1,1,1]",
    "model.neck.width=16",
]
TRAIN = [sys.executable, "-m", "shipdet.train", *NETWORK, "logger=csv", "trainer.precision=32-true"]
TRAIN += ["data=folder", "data.root=dataset", "data.split=random", "data.fractions=[0.6,0.2,0.2]"]
TRAIN += ["budget.image_size=128", "budget.batch_size=4", "budget.validations=2"]
FINE_TUNE = [*TRAIN, "refiner=none", "start=export/model.safetensors", "budget.learning_rate=0.002"]
SHIPDET = [sys.executable, "-c", "from shipdet.cli import app; app()"]
FLIGHT = ["flight/flight.MP4", "--boxes", "flight/boxes.csv", "--takeoff-height", "0", "--deck-height", "1.5"]


def run_command(*arguments):
    subprocess.run(list(map(str, arguments)), check=True)


def write_dataset(directory):
    """Twenty images with one white and one orange rectangle each, and YOLO-OBB labels."""
    rng = np.random.default_rng(0)
    (directory / "images").mkdir(parents=True)
    (directory / "labels").mkdir()
    (directory / "classes.txt").write_text("ferry\ntug\n")
    for index in range(20):
        image = np.full((*IMAGE_SIZE[::-1], 3), rng.uniform((90, 60, 20), (130, 90, 50)), np.uint8)
        lines = []
        for center_x, class_id in zip((34, 94), rng.permutation(2), strict=True):
            center = rng.uniform((center_x - 6, 28), (center_x + 6, 68))
            corners = cv2.boxPoints((center, rng.uniform((32, 12), (44, 16)), rng.uniform(0, 180)))
            color = [(235, 235, 235), (30, 120, 240)][class_id]
            cv2.fillConvexPoly(image, np.round(corners - 0.5).astype(np.int32), color)
            lines.append(" ".join([str(class_id), *(f"{value:.5f}" for value in (corners / IMAGE_SIZE).flat)]))
        cv2.imwrite(str(directory / "images" / f"{index:02}.png"), image)
        (directory / "labels" / f"{index:02}.txt").write_text("\n".join(lines) + "\n")


def write_run(directory):
    weather = "weather={fog:[{_target_:shipdet.data.fog.Fog,density:[0.3,0.3],p:1}]}"
    settings = ["+model.refiner.hidden=8", "budget.epochs=100", "launch.save_every=100", "augment.crop=0.8", weather]
    run_command(*TRAIN, *settings, f"hydra.run.dir={directory}")


def write_export(directory):
    run_command(*SHIPDET, "export", "run", "--half", "--weights", "--out", directory / "model.onnx")


def write_sweep(directory):
    run_command(*FINE_TUNE, "budget.epochs=6", "prune=null,0.5", f"hydra.sweep.dir={directory}", "-m")
    run_command(*SHIPDET, "report", directory, "--no-pictures")


def write_interrupted_run(directory):
    """Kill a job after its first validation, then resume a copy for the reference."""
    command = [*FINE_TUNE, "augment=none", "budget.epochs=8"]
    process = subprocess.Popen([*command, f"hydra.run.dir={directory}"], process_group=0)
    while process.poll() is None and not list(directory.glob("*/best.pt")):
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    shutil.copytree(directory, "resumed")
    run_command(*command, "hydra.run.dir=resumed")


def write_flight(directory):
    from shipdet.data.harbours import flight

    flight.write_flight(directory, flight.Plan(seconds=6, width=640, rate=4, sweep=12, turn=10))


def write_camera_profile(path):
    """The stated length is 5% above the true one, so that the profile differs from every default."""
    run_command(*SHIPDET, "survey", *FLIGHT, "--no-video", "--out", "uncalibrated")
    length_m = 1.05 * float(read_rows(Path("uncalibrated/vessels.csv"))[0]["length_m"])
    run_command(*SHIPDET, "calibrate", *FLIGHT, "--vessel", 1, "--length", length_m, "--out", path)


def write_survey(directory):
    run_command(*SHIPDET, "survey", *FLIGHT, "--camera", "camera.json", "--out", directory)


def write_edited_survey(directory):
    """Change the length of vessel 1 and the class of vessel 2, and delete vessel 3."""
    shutil.copytree("survey", directory, ignore=shutil.ignore_patterns("annotated.mp4"))
    rows = read_rows(directory / "vessels.csv")
    rows[0]["length_m"] = "10.0"
    rows[1]["class"] = "pilot boat"
    del rows[2]
    with (directory / "vessels.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    run_command(*SHIPDET, "report", directory)


def write_reference_outputs(directory):
    directory.mkdir()
    run_command(*SHIPDET, "detect", "dataset/images", "--model", "export/model.onnx", "--no-tile", "--out", "detected")
    shutil.copy("detected/boxes.csv", directory)
    run_command(*SHIPDET, "compare", "survey/vessels.csv", "flight/truth.csv", "--out", directory / "comparison.csv")
    shutil.copy(*Path("resumed").glob("*/result.json"), directory / "resumed_result.json")
    shutil.copy(*Path("resumed").glob("*/logs/version_1/metrics.csv"), directory / "resumed_metrics.csv")


def write_model_layouts(path):
    """For each model and optional part: the resolved config, the state dict's shapes and the parameter order."""
    import torch
    from omegaconf import OmegaConf

    from shipdet.config import build, compose, model_names

    variants = [f"model={name}" for name in model_names()]
    variants += ["model=yolo_lfvm neck=deformable", "model=keel model.oriented=false augment=standard optim=adam"]
    layouts = {}
    for variant in variants:
        config = compose(*variant.split())
        if config.model.oriented is None:
            config.model.oriented = True
        with torch.device("meta"):
            network = build(config.model, classes=2)
        layouts[variant] = {
            "config": OmegaConf.to_container(config, resolve=True),
            "shapes": {key: list(tensor.shape) for key, tensor in network.state_dict().items()},
            "parameters": [name for name, _ in network.named_parameters()],
        }
    path.write_text(json.dumps(layouts))


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def archive_fixture(source, archive):
    """Add `source` without lock files and temporary files, and replace the work directory's path."""
    work_directory = str(Path.cwd()).encode()
    for path in [source] if source.is_file() else sorted(source.rglob("[!.]*.*")):
        if path.name in OMITTED_NAMES:
            continue
        content = path.read_bytes()
        if path.name in ("config.yaml", "survey.json"):
            content = content.replace(work_directory, STORED_ROOT.encode())
        for prefix in (work_directory, sys.prefix.encode(), b"src/shipdet"):
            if prefix in content:
                raise ValueError(f"{path} contains the local path {prefix!r}")
        member = tarfile.TarInfo(path.as_posix())
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))


STEPS = {
    "dataset": write_dataset,
    "run": write_run,
    "export": write_export,
    "sweep": write_sweep,
    "interrupted": write_interrupted_run,
    "flight": write_flight,
    "camera.json": write_camera_profile,
    "survey": write_survey,
    "edited_survey": write_edited_survey,
    "reference": write_reference_outputs,
    "model_layouts.json": write_model_layouts,
}


def main():
    work_directory = Path(sys.argv[1])
    work_directory.mkdir(parents=True, exist_ok=True)
    os.chdir(work_directory)
    for name, write_fixture in STEPS.items():
        if not Path(name).exists():
            write_fixture(Path(name))
    with tarfile.open(ARCHIVE_PATH, "w:xz") as archive:
        for name in STEPS:
            archive_fixture(Path(name), archive)


if __name__ == "__main__":
    main()
