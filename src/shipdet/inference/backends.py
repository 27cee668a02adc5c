"""Inference backends, and the metadata of exported models. docs/detecting.md describes the file format."""

import json
import logging
import os
import threading
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol, get_args

import numpy as np
import onnxruntime
from pydantic import Field

from shipdet.errors import InputError, check_file_size, wrap_read_errors
from shipdet.geometry.boxes import Array
from shipdet.inference.letterbox import STRIDE
from shipdet.inference.refinement import CROP_SIZE
from shipdet.utils.process import get_cpu_count
from shipdet.utils.serialization import parse_record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # version 1 lacks the fields from `multiscale` on, and its batch size is 1
METADATA_KEY = "shipdet"
MAX_MODEL_BYTES = 2**31  # the ONNX format's limit for one file
MAX_IMAGE_SIZE_PX = 8192
CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
DIRECTML_PROVIDER = "DmlExecutionProvider"
# Input pixels per call. On a CPU, larger batches are slower, because their feature maps exceed the cache.
CPU_BATCH_PIXELS = 16 * CROP_SIZE[0] * CROP_SIZE[1]
GPU_BATCH_PIXELS = 32 * 640 * 640

Device = Literal["auto", "cpu", "gpu"]
Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class ModelInfo:
    """The metadata stored in an exported model. The field names are the stored keys."""

    name: str
    class_names: list[str]
    oriented: bool
    image_size: Annotated[int, Field(gt=0, le=MAX_IMAGE_SIZE_PX)]  # the long side of the network's input
    source_size: Annotated[int, Field(ge=STRIDE)]  # the long side of a typical training image, before resizing
    confidence: Probability
    overlap: Probability  # the IoU threshold of non-maximum suppression
    refiner: bool
    length_error: float | None = None  # mean relative errors on the validation images
    beam_error: float | None = None
    multiscale: bool = False  # trained on vessels of any size in the input, so `source_size` is not a required scale
    fast_refinement: bool = False  # whether to use box voting, and to stop refining a box once it has converged
    round_crops: bool = False  # whether the boxes of the refiner's crops are rounded
    fine_tuned: bool = False  # whether the size errors are inherited from a start model

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, ensure_ascii=False)


class InferenceBackend(Protocol):
    """Runs a model's detector and refiner networks."""

    info: ModelInfo

    def predict_batch(self, images: Array) -> tuple[Array, Array]:
        """Map letterboxed `images` (batch, height, width, 3) to boxes (batch, n, 5) and scores (batch, n, classes)."""
        ...

    def refine_crops(self, crops: Array) -> Array:
        """Map `crops` (n, height, width, 3) to the refiner's outputs (n, 6). Requires `info.refiner`."""
        ...


class OnnxBackend:
    """An `InferenceBackend` that runs an exported file in ONNX Runtime. Instances are thread-safe.

    Args:
        path: A file from `shipdet export`.
        thread_count: The number of CPU threads for each call. Defaults to the number of available cores.
        device: `"auto"` uses a GPU if ONNX Runtime was built for one, and logs a warning if that fails. `"gpu"` raises
            an InputError instead.

    Attributes:
        provider: The name of the execution provider in use.
    """

    def __init__(self, path: Path, thread_count: int | None = None, device: Device = "auto") -> None:
        if device not in get_args(Device):
            raise InputError(f"device={device!r} must be one of {', '.join(get_args(Device))}")
        if path.is_dir() or path.suffix in (".pt", ".ckpt", ".safetensors"):
            raise InputError(f"{path} is not an exported model.", hint="Make one with: shipdet export RUN")
        onnxruntime.disable_telemetry_events()
        with wrap_read_errors(path):
            check_file_size(path, MAX_MODEL_BYTES)
            self.session = _open_session(path.read_bytes(), thread_count, device)
            metadata = self.session.get_modelmeta().custom_metadata_map
            if METADATA_KEY not in metadata:
                raise ValueError("an ONNX model, but not one from `shipdet export`")
            self.info = parse_record(ModelInfo, json.loads(metadata[METADATA_KEY]), FORMAT_VERSION)
        self.provider: str = self.session.get_providers()[0]
        # DirectML allows one call at a time in a session.
        self._lock = threading.Lock() if self.provider == DIRECTML_PROVIDER else nullcontext()
        self._has_fixed_batch_size = self.session.get_inputs()[0].shape[0] == 1
        # The graph skips the network whose batch is empty. With a fixed batch size, the smallest image is the fastest.
        self._idle_inputs = {"images": np.zeros((int(self._has_fixed_batch_size), STRIDE, STRIDE, 3), np.uint8)}
        if self.info.refiner:
            self._idle_inputs["crops"] = np.zeros((0, CROP_SIZE[1], CROP_SIZE[0], 3), np.uint8)

    def predict_batch(self, images: Array) -> tuple[Array, Array]:
        batch_size = 1 if self._has_fixed_batch_size else self._compute_batch_size(images)
        boxes, scores = self._run_in_batches("images", images, batch_size, ["boxes", "scores"])
        return boxes, scores

    def refine_crops(self, crops: Array) -> Array:
        return self._run_in_batches("crops", crops, self._compute_batch_size(crops), ["corrections"])[0]

    def _compute_batch_size(self, images: Array) -> int:
        max_pixels = CPU_BATCH_PIXELS if self.provider == CPU_PROVIDER else GPU_BATCH_PIXELS
        return max(max_pixels // (images.shape[1] * images.shape[2]), 1)

    def _run_in_batches(self, input_name: str, inputs: Array, batch_size: int, output_names: list[str]) -> list[Array]:
        with self._lock:
            batch_outputs = [
                self.session.run(output_names, self._idle_inputs | {input_name: inputs[start : start + batch_size]})
                for start in range(0, len(inputs), batch_size)
            ]
        return [np.concatenate(outputs) for outputs in zip(*batch_outputs, strict=True)]


def _open_session(model: bytes, thread_count: int | None, device: Device) -> onnxruntime.InferenceSession:
    """Create a session for the serialized `model` on `device`."""
    available_providers = onnxruntime.get_available_providers()
    gpu_providers = [name for name in (CUDA_PROVIDER, DIRECTML_PROVIDER) if name in available_providers]
    if device == "gpu" and not gpu_providers:
        hint = "Install onnxruntime-gpu or onnxruntime-directml in place of onnxruntime."
        raise InputError("device=gpu, but this build of ONNX Runtime has no GPU provider.", hint=hint)
    if device != "cpu" and gpu_providers:
        try:
            return _create_session(model, gpu_providers[0], thread_count)
        except ValueError as error:
            if device == "gpu":
                raise
            logger.warning("Running on the CPU, not the GPU: %s", error)
    return _create_session(model, CPU_PROVIDER, thread_count)


def _create_session(model: bytes, provider: str, thread_count: int | None) -> onnxruntime.InferenceSession:
    """Create a session that runs on `provider`, or raise ValueError."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # fatal only, because errors are raised as exceptions
    options.enable_mem_pattern = provider != DIRECTML_PROVIDER  # DirectML does not support it
    # Spin-waiting threads would occupy the cores that decode and draw between calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # In a container, ONNX Runtime would default to the host's core count.
    if thread_count or get_cpu_count() < (os.cpu_count() or 0):
        options.intra_op_num_threads = thread_count or get_cpu_count()
    if provider == CUDA_PROVIDER:
        onnxruntime.preload_dlls()  # finds the CUDA and cuDNN libraries that pip installed
        # CUDA has no int8 convolution, so int8 weights are converted once instead of in each call.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions have no more specific base class
        raise ValueError(f"not a usable ONNX model for {provider}: {error}") from error
    if provider not in session.get_providers():
        raise ValueError(f"{provider} did not start. Check the GPU's driver and libraries.")
    return session
