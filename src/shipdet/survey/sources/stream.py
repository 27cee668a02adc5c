"""Live streams and cameras. Only the latest frame is buffered, so slow processing drops frames instead of lagging."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import av
import cv2

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.io.telemetry.recording import Recording
from shipdet.io.telemetry.series import TelemetrySample
from shipdet.io.video import convert_frame_to_rgb
from shipdet.survey.sources.frames import FrameSource, SampledFrame

READ_TIMEOUT_S = 5.0  # without data for this long, the connection counts as lost
RETRY_INTERVAL_S = 0.5
RECONNECT_TIMEOUT_S = 60.0
RTSP_OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "500000"}  # UDP packet loss corrupts frames

FrameDecoder = Callable[[], Array]


def is_live_source(source: str) -> bool:
    return source.lower().startswith(("rtsp://", "rtsps://", "camera:"))


class LiveSource(FrameSource):
    """A frame source without telemetry. `source` is an RTSP URL or `camera:N`.

    `recordings` is empty until the first frame arrives.
    """

    is_live = True

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source
        # A URL may contain a password before the host or a key after it. Strip both, as reports show this name.
        url = urlsplit(source.replace("[", "").replace("]", ""))
        address = source.rpartition("@")[2].split("://")[-1]
        host = address.split("/")[0].split("?")[0]
        self.names = [f"{url.scheme}://{host}"]
        if url.scheme == "camera":
            if not url.path.isdecimal():
                raise InputError(f"{source}: a camera is named by its number, as in camera:0")
            self.names = [source]
        self._latest_frame: tuple[int, float, FrameDecoder] | None = None
        self._frame_available = threading.Event()
        self._stop_requested = threading.Event()

    def request_stop(self) -> None:
        self._stop_requested.set()

    def _read_stream(self) -> Iterator[FrameDecoder]:
        if self.source.lower().startswith("camera:"):
            capture = cv2.VideoCapture(int(self.source.partition(":")[2]))
            try:
                while (read_result := capture.read())[0]:
                    yield partial(cv2.cvtColor, read_result[1], cv2.COLOR_BGR2RGB)
            finally:
                capture.release()
            return
        with av.open(self.source, "r", format="rtsp", options=RTSP_OPTIONS, timeout=READ_TIMEOUT_S) as container:
            for frame in container.decode(video=0):
                yield partial(convert_frame_to_rgb, frame)

    def _receive_frames(self) -> None:
        frame_count = 0
        while not self._stop_requested.is_set():
            try:
                for decode_pixels in self._read_stream():
                    self._latest_frame = (frame_count, time.monotonic(), decode_pixels)
                    frame_count += 1
                    self._frame_available.set()
                    if self._stop_requested.is_set():
                        return
            except (av.FFmpegError, IndexError):  # the connection was lost, or has no video stream
                pass
            if not frame_count:  # no frame was ever received, so the address is wrong
                return self._frame_available.set()
            self._stop_requested.wait(RETRY_INTERVAL_S)

    def sample_frames(self, get_interval_s: Callable[[], float]) -> Generator[SampledFrame]:
        receiver = threading.Thread(target=self._receive_frames, daemon=True)
        receiver.start()
        try:
            if not self._frame_available.wait(3 * READ_TIMEOUT_S) or not self._latest_frame:
                raise InputError(f"No video from {self.names[0]}. Check the address, and that it is sending.")
            start_s = self._latest_frame[1]
            while not self._stop_requested.is_set():
                if self._frame_available.wait(RETRY_INTERVAL_S):
                    self._frame_available.clear()
                    frame_index, received_s, decode_pixels = self._latest_frame
                    image = decode_pixels()
                    if not self.recordings:
                        size = (image.shape[1], image.shape[0])
                        self.recordings = [Recording(path=Path(self.names[0]), size=size, start_time=datetime.now())]
                    yield SampledFrame(image, frame_index, TelemetrySample(received_s - start_s))
                    time.sleep(max(received_s + get_interval_s() - time.monotonic(), 0))
                elif time.monotonic() - self._latest_frame[1] > RECONNECT_TIMEOUT_S:
                    return self.problems.append(f"{self.names[0]} sent nothing for {RECONNECT_TIMEOUT_S:g} seconds")
        finally:
            self._stop_requested.set()
            receiver.join(2 * READ_TIMEOUT_S)


class RateController:
    """The frame-rate monitor: increases the sampling interval and reduces the input size while processing is slow."""

    def __init__(self, interval_s: float, is_adaptive: bool) -> None:
        self.target_interval_s = interval_s
        self.is_adaptive = is_adaptive
        self.mean_processing_s = 0.0  # exponential moving average
        self.resolution_scale = 1.0  # fraction of the default input size

    def record_processing_time(self, processing_s: float) -> None:
        """Update the mean processing time and the resolution scale with one frame's `processing_s`."""
        if not self.is_adaptive:
            return
        self.mean_processing_s += 0.3 * (processing_s - self.mean_processing_s)
        if self.mean_processing_s > self.target_interval_s:
            self.resolution_scale = max(0.9 * self.resolution_scale, 0.5)
        elif self.mean_processing_s < 0.6 * self.target_interval_s:
            self.resolution_scale = min(1.05 * self.resolution_scale, 1)

    def get_interval_s(self) -> float:
        """Return the current sampling interval."""
        return max(self.target_interval_s, 1.25 * self.mean_processing_s)  # the margin is for decoding
