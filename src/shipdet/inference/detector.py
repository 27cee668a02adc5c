"""The public inference API."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from shipdet import pretrained
from shipdet.errors import InputError
from shipdet.geometry.boxes import CONFIDENCE_THRESHOLD, Array, Detections, Size, concatenate_detections
from shipdet.inference import tiling
from shipdet.inference.backends import Device, InferenceBackend, OnnxBackend
from shipdet.inference.pipeline import detect_batch, refine_batch
from shipdet.inference.postprocessing import Decoder
from shipdet.inference.results import DetectionResult
from shipdet.io.images import read_image
from shipdet.io.telemetry.exif import read_photo_gsd_m
from shipdet.utils.process import map_with_prefetch

MAX_BATCH_IMAGES = 32
MAX_DECODED_PIXELS = 2**25  # a batch ends early when its images reach this total

type ImageSource = str | os.PathLike[str] | Array


class LoadedImage(NamedTuple):
    """A decoded image."""

    source: Path | Array
    pixels: Array  # uint8 RGB (height, width, 3)
    gsd_m: float | None  # the ground sample distance, if known

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]


class Detector:
    """Detects vessels with an exported model, without PyTorch. Instances are thread-safe.

    Args:
        model: `"overhead"`, `"shore"`, or the path of a file from `shipdet export`.
        confidence: The minimum score to report. Defaults to the model's stored value. At 0.25 or above, each vessel
            gets one box. Below 0.25, its lower-scoring classes are also reported, as average precision requires.
        tile: Whether to run a large image in overlapping windows as well as in full.
        refine: Whether to run the model's refiner, if it has one.
        gsd_m: The images' ground sample distance in meters per pixel, which sets the finest scale that is searched.
            Defaults to the value that a drone photo's tags give.
        device: `"cpu"`, `"gpu"`, or `"auto"` for a GPU if ONNX Runtime has one.
        thread_count: The number of CPU threads for the networks. Defaults to the number of available cores.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | InferenceBackend = pretrained.DEFAULT_MODEL,
        confidence: float | None = None,
        tile: bool = True,
        refine: bool = True,
        gsd_m: float | None = None,
        device: Device = "auto",
        thread_count: int | None = None,
    ) -> None:
        if confidence is not None and not 0 <= confidence <= 1:
            raise InputError(f"confidence={confidence} must be from 0 to 1")
        if gsd_m is not None and not 0 < gsd_m < np.inf:
            raise InputError(f"The ground sample distance {gsd_m} must be a positive number of meters per pixel")
        self.model_path = None
        if isinstance(model, str | os.PathLike):
            self.model_path = pretrained.resolve_model_path(model, ".onnx")
            model = OnnxBackend(self.model_path, thread_count, device)
        self.backend = model
        self.info = model.info
        self.class_names = self.info.class_names
        self.tile = tile
        self.refine = refine and self.info.refiner
        self.gsd_m = gsd_m
        confidence = self.info.confidence if confidence is None else confidence
        self.decoder = Decoder(
            self.info.oriented, confidence, self.info.overlap, class_agnostic=confidence >= CONFIDENCE_THRESHOLD
        )

    @overload
    def __call__(self, images: ImageSource) -> DetectionResult: ...

    @overload
    def __call__(self, images: Iterable[ImageSource]) -> list[DetectionResult]: ...

    def __call__(self, images: ImageSource | Iterable[ImageSource]) -> DetectionResult | list[DetectionResult]:
        """Detect vessels in one image, or in each of a list of images.

        An image is a file path, or an 8-bit RGB array (height, width, 3). The boxes are in image pixels, after any
        EXIF rotation.
        """
        if isinstance(images, str | os.PathLike | np.ndarray) or not isinstance(images, Iterable):
            return self.detect_images([self.load_image(images)])[0]
        results: list[DetectionResult] = []
        batch: list[LoadedImage] = []
        for image in map_with_prefetch(self.load_image, images):
            batch.append(image)
            pixel_count = sum(item.pixels.size // 3 for item in batch)
            if len(batch) == MAX_BATCH_IMAGES or pixel_count >= MAX_DECODED_PIXELS:
                results += self.detect_images(batch)
                batch = []
        return results + self.detect_images(batch)

    def load_image(self, source: ImageSource) -> LoadedImage:
        """Decode the file at `source`, or validate `source` as an 8-bit RGB array."""
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            return LoadedImage(path, read_image(path), self.gsd_m or read_photo_gsd_m(path))
        pixels = np.asarray(source)
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(f"An image must be 8-bit RGB (height, width, 3), not {pixels.dtype} {pixels.shape}")
        return LoadedImage(pixels, pixels, self.gsd_m)

    def detect_images(self, images: Sequence[LoadedImage]) -> list[DetectionResult]:
        """Run the pipeline on one batch of decoded `images`."""
        decoder = self.decoder.for_refinement() if self.refine else self.decoder
        decoder = replace(decoder, box_voting=self.info.fast_refinement)
        pixels = [image.pixels for image in images]
        if self.tile:
            # The scale search also needs weak detections, which support those of other scales.
            search_decoder = replace(decoder, confidence=min(decoder.confidence, tiling.MIN_SUPPORT_SCORE))
            coarse_detections = detect_batch(self.backend, search_decoder, pixels, [self.info.image_size] * len(images))
            batch_detections = [
                self._search_finer_scales(image, detections, search_decoder, decoder.confidence)
                for image, detections in zip(images, coarse_detections, strict=True)
            ]
        else:
            batch_detections = detect_batch(self.backend, decoder, pixels, [self.info.image_size] * len(images))
        if self.refine:
            batch_detections = refine_batch(
                self.decoder,
                pixels,
                batch_detections,
                self.backend.refine_crops,
                stop_early=self.info.fast_refinement,
                round_crops=self.info.round_crops,
            )
        return [
            DetectionResult(
                detections.boxes,
                detections.classes,
                detections.scores,
                self.class_names,
                self.info.oriented,
                image.size,
                image.source,
            )
            for image, detections in zip(images, batch_detections, strict=True)
        ]

    def detect_at_sizes(self, pixels: Array, long_sides_px: Sequence[int]) -> Detections:
        """Return one unrefined box per vessel, from running the full image at each of `long_sides_px`.

        Only the largest size contributes small vessels.
        """
        decoder = replace(self.decoder, class_agnostic=True)
        detections_per_size = detect_batch(self.backend, decoder, [pixels] * len(long_sides_px), long_sides_px)
        for index, long_side_px in enumerate(long_sides_px):
            if long_side_px < max(long_sides_px):
                detections = detections_per_size[index]
                lengths_px = detections.boxes[:, 2:4].max(axis=1) * long_side_px / max(pixels.shape[:2])
                detections_per_size[index] = detections[lengths_px > tiling.MIN_COARSE_LENGTH_PX]
        window_xyxy = np.array([(0, 0, *pixels.shape[1::-1])] * len(long_sides_px))
        return tiling.merge_window_detections(detections_per_size, window_xyxy, decoder.overlap)

    def _search_finer_scales(
        self, image: LoadedImage, coarse_detections: Detections, decoder: Decoder, confidence: float
    ) -> Detections:
        """Merge the full image's `coarse_detections` with those of finer scales, from a score of `confidence`."""
        image_size_px = self.info.image_size
        finest_side_px = float(self.info.source_size)
        if image.gsd_m:
            finest_side_px = max(finest_side_px, image_size_px / tiling.compute_required_scale(image.gsd_m))
        stops_early = self.info.multiscale and not image.gsd_m
        decoder = replace(decoder, max_detections=decoder.max_detections * tiling.MAX_WINDOW_RATIO**2)
        windows, *finer_levels = tiling.compute_window_levels(image.size, finest_side_px)
        window_detections = [coarse_detections]
        level_detections = [coarse_detections]
        for level_windows in finer_levels:
            scale = image_size_px / windows[-1].side_px
            if stops_early and not tiling.needs_finer_scale(
                concatenate_detections(level_detections), scale, len(windows) == 1
            ):
                break
            level_detections = self._detect_in_windows(image, level_windows, decoder)
            window_detections += level_detections
            windows += level_windows
        window_xyxy = np.array([window.xyxy for window in windows])
        window_scales = image_size_px / np.array([window.side_px for window in windows])
        detections = tiling.merge_window_detections(window_detections, window_xyxy, decoder.overlap, window_scales)
        return detections[detections.scores >= confidence]

    def _detect_in_windows(
        self, image: LoadedImage, windows: Sequence[tiling.Window], decoder: Decoder
    ) -> list[Detections]:
        """Return each window's detections that its interior edges do not truncate, in full-image coordinates."""
        crops = [window.crop_image(image.pixels) for window in windows]
        scale = self.info.image_size / windows[0].side_px
        long_sides_px = [round(scale * max(crop.shape[:2])) for crop in crops]
        return [
            tiling.drop_truncated_detections(detections, window, image.size)
            for detections, window in zip(
                detect_batch(self.backend, decoder, crops, long_sides_px), windows, strict=True
            )
        ]
