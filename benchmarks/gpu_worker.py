"""One part of `gpu_training.py`. It imports only the framework that it runs, because each has its own environment."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch

INFERENCE_BATCH_SIZES = (1, 32)
INFERENCE_DURATION_S = 1.0  # per batch size


@dataclass
class Benchmark:
    """The settings of a part, and the measurements that both frameworks share."""

    directory: Path
    framework: str
    options: Any
    data: str
    model: str
    epochs: int
    size: int
    batch_size: int
    device: str
    epoch_start_s: float = field(default_factory=time.perf_counter)
    epoch_durations_s: list[float] = field(default_factory=list)

    def report_results(self, **results: Any) -> None:
        with (self.directory / "results.jsonl").open("a") as file:
            file.write(json.dumps(results) + "\n")

    def end_epoch(self, image_count: int) -> None:
        """Time an epoch of `image_count` images. After the first, wait until standard input is closed."""
        if self.device == "cuda":
            torch.cuda.synchronize()
        self.epoch_durations_s.append(time.perf_counter() - self.epoch_start_s)
        if len(self.epoch_durations_s) == 1:
            self.report_results(startup_s=round(self.epoch_durations_s[0], 1))
            sys.stdin.read()
        if len(self.epoch_durations_s) == self.epochs:
            self.report_results(
                images_per_second=round(image_count / statistics.median(self.epoch_durations_s[1:]), 1),
                train_s=round(sum(self.epoch_durations_s[1:]), 1),
                hardware=torch.cuda.get_device_name() if self.device == "cuda" else "cpu",
            )
        self.epoch_start_s = time.perf_counter()

    def list_test_images(self) -> list[Path]:
        return sorted(Path(self.data, "images/test").iterdir())

    def measure_inference(self, detect_images: Callable[[Sequence[Any]], object], color_flag: int) -> None:
        """Report the images per second of `detect_images`, from decoded images of one size to boxes, by batch size."""
        paths = islice(cycle(self.list_test_images()), max(INFERENCE_BATCH_SIZES))
        images = [cv2.resize(cv2.imread(str(path), color_flag), (self.size, self.size)) for path in paths]
        rates = {}
        for batch_size in INFERENCE_BATCH_SIZES:
            durations_s: list[float] = []
            while len(durations_s) < 4 or sum(durations_s[1:]) < INFERENCE_DURATION_S:
                start_s = time.perf_counter()
                detect_images(images[:batch_size])
                durations_s.append(time.perf_counter() - start_s)
            rates[batch_size] = round(batch_size / statistics.median(durations_s[1:]), 1)
        self.report_results(inference_images_per_second=rates)


def run_ultralytics(benchmark: Benchmark) -> None:
    from ultralytics import YOLO

    model = YOLO(f"{benchmark.model.replace('_', '-')}.yaml")
    model.add_callback("on_train_epoch_end", lambda trainer: benchmark.end_epoch(len(trainer.train_loader.dataset)))
    common = {"imgsz": benchmark.size, "device": 0 if benchmark.device == "cuda" else "cpu", "verbose": False}
    model.train(
        data=f"{benchmark.data}/data.yaml",
        epochs=benchmark.epochs,
        batch=benchmark.batch_size,
        nbs=benchmark.batch_size,  # one optimizer step per batch, as in shipdet
        cache="ram",
        compile=benchmark.options,
        deterministic=False,
        close_mosaic=0,  # closing it restarts the data loader
        pretrained=False,
        val=False,
        save=False,
        plots=False,
        project=str(benchmark.directory),
        **common,
    )
    model = YOLO(model.trainer.last)
    results = model.predict(Path(benchmark.data, "images/test"), conf=0.001, batch=16, stream=True, **common)
    benchmark.report_results(detections={Path(result.path).name: result.obb.data.tolist() for result in results})
    model = YOLO(model.ckpt_path)
    precision = 16 if benchmark.device == "cuda" else 32
    benchmark.measure_inference(lambda images: model.predict(images, quantize=precision, **common), cv2.IMREAD_COLOR)


def run_shipdet(benchmark: Benchmark) -> None:
    import lightning

    from shipdet.annotations.reader import read_dataset
    from shipdet.config import compose_config, instantiate_config
    from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD
    from shipdet.inference.pipeline import detect_batch, refine_batch
    from shipdet.training.builders import build_datamodule, build_lightning_module, build_trainer
    from shipdet.training.callbacks.schedule import SeededSteps

    class EpochTimer(lightning.Callback):
        def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
            if trainer.current_epoch == 0:
                graphed_step = module.static_step and module.static_step.run_step
                benchmark.report_results(
                    step_mode=datamodule.select_step_mode(),
                    device_augmentation=datamodule.renderer is not None,
                    cuda_graphs=len(getattr(graphed_step, "captured_steps", ())),
                    fallback_cause=getattr(graphed_step, "fallback_cause", None),
                    is_compiled=bool(module.static_step and module.static_step.compiled_forward),
                    input_size=datamodule.augmentation.compute_output_size(datamodule.images["train"].input_size),
                )
            benchmark.end_epoch(datamodule.epoch_size)

    config = compose_config(
        f"model={benchmark.model}",
        "budget=paper",
        f"budget.image_size={benchmark.size}",
        f"budget.batch_size={benchmark.batch_size}",
        *benchmark.options,
    )
    collection = read_dataset(Path(benchmark.data))
    cv2.setNumThreads(0)  # as in a job
    lightning.seed_everything(config.seed)
    splits = collection.predefined_splits
    datamodule = build_datamodule(config, {"train": splits["train"], "val": splits["test"][:1]})
    network = instantiate_config(config.model, classes=len(collection.class_names))
    module = build_lightning_module(config, network, collection.class_names, True)
    trainer = build_trainer(
        accelerator=benchmark.device,
        devices=1,
        precision="auto",
        max_epochs=benchmark.epochs,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        callbacks=[SeededSteps(config.seed), EpochTimer()],
    )
    trainer.fit(module, datamodule=datamodule)

    network = module.average.network.create_fused_copy().to(benchmark.device)

    @torch.no_grad()
    def predict_batch(images: Any) -> tuple[Any, Any]:
        predictions = network(torch.from_numpy(images).to(benchmark.device))
        return predictions.boxes.cpu().numpy(), predictions.compute_scores().cpu().numpy()

    def detect_images(images: Sequence[Any], confidence: float = CONFIDENCE_THRESHOLD) -> list[Any]:
        backend: Any = SimpleNamespace(predict_batch=predict_batch)
        decoder = replace(module.decoder, confidence=confidence)
        long_sides_px = [benchmark.size] * len(images)
        if network.refine is None:
            return detect_batch(backend, decoder, images, long_sides_px)
        candidates = detect_batch(backend, decoder.for_refinement(), images, long_sides_px)
        return refine_batch(decoder, images, candidates, network.refine)

    paths = benchmark.list_test_images()
    detections = detect_images(
        [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths], module.decoder.confidence
    )
    rows = [np.column_stack([item.boxes, item.scores, item.classes]).tolist() for item in detections]
    benchmark.report_results(detections={path.name: image_rows for path, image_rows in zip(paths, rows, strict=True)})
    benchmark.measure_inference(detect_images, cv2.IMREAD_COLOR_RGB)


if __name__ == "__main__":
    benchmark = Benchmark(Path(sys.argv[1]), **json.loads(sys.argv[2]))
    {"shipdet": run_shipdet, "ultralytics": run_ultralytics}[benchmark.framework](benchmark)
