"""Tests of live sources, with an RTSP server on loopback and a fake capture device."""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import av
import numpy as np
import pytest

from shipdet.geometry.boxes import to_corners
from shipdet.io.video import Video
from shipdet.survey.options import StopReason, SurveyOptions
from shipdet.survey.pipeline.frame_loop import FrameLoop
from shipdet.survey.sources.detections import ModelDetectionSource, QuadDetections
from shipdet.survey.sources.stream import LiveSource, RateController

SERVER_CONFIG = """rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
paths: {{drone: {{}}}}
"""
FRAME_RATE = 10


@pytest.fixture
def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


@pytest.fixture
def rtsp_stream(unused_port, tmp_path):
    """Return a context manager that runs a server and a publisher. Pixel intensity encodes the frame index."""
    if not (executable := shutil.which("mediamtx")):
        pytest.skip("mediamtx is not installed")
    (tmp_path / "server.yml").write_text(SERVER_CONFIG.format(port=unused_port))
    address, send_times = f"rtsp://127.0.0.1:{unused_port}/drone", {}

    def publish_frames(ready, stop):
        while not stop.wait(0.1):
            with suppress(av.FFmpegError), av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
                stream = container.add_stream("libx264", FRAME_RATE, {"tune": "zerolatency", "g": "5"})
                stream.codec_context.width, stream.codec_context.height = 128, 96
                for _ in count():
                    intensity = len(send_times) % 25
                    send_times[len(send_times)] = time.monotonic()
                    container.mux(
                        stream.encode(av.VideoFrame.from_ndarray(np.full((96, 128, 3), 10 * intensity, np.uint8)))
                    )
                    ready.set()
                    if stop.wait(1 / FRAME_RATE):
                        break

    @contextmanager
    def serve_stream():
        ready, stop = threading.Event(), threading.Event()
        with subprocess.Popen([executable, "server.yml"], cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
            (publisher := threading.Thread(target=publish_frames, args=(ready, stop))).start()
            try:
                assert ready.wait(30)
                yield address, send_times
            finally:
                stop.set()
                publisher.join()
                server.kill()

    return serve_stream


def test_live_source_skips_stale_frames_and_reconnects(rtsp_stream):
    with rtsp_stream() as (address, send_times):
        frames = LiveSource(address).sample_frames(lambda: 1.0)
        *_, last_frame = (next(frames) for _ in range(5))
        lag_frames = (len(send_times) - 1 - round(last_frame.image.mean() / 10)) % 25
        assert lag_frames < 10
        assert last_frame.frame_index > 20
    with rtsp_stream():
        *_, resumed_frame = (next(frames) for _ in range(3))
        assert resumed_frame.frame_index > last_frame.frame_index
        assert resumed_frame.telemetry_sample.time_s > last_frame.telemetry_sample.time_s
        frames.close()


def test_tracking_resumes_with_new_ids_after_reconnect(monkeypatch):
    """Each connection shows a different vessel. The first connection fails after 4 processed frames."""
    connection_ids, processed_ids = count(1), []

    class FakeCapture:
        def __init__(self, _):
            self.connection_id = next(connection_ids)

        def read(self):
            time.sleep(0.02)
            return self.connection_id > 1 or len(processed_ids) < 4, np.full((90, 160, 3), self.connection_id, np.uint8)

        def release(self):
            pass

    def detect_stub(_, sampled_frame, *__):
        return QuadDetections(
            to_corners(np.array([[80, 30 * sampled_frame.image[0, 0, 0], 30, 8, 0]])), np.zeros(1, int), np.ones(1)
        )

    def record_frame(sampled_frame):
        processed_ids.append(sampled_frame.image[0, 0, 0])
        if processed_ids.count(2) == 4:
            flight.stop_reason = StopReason.INTERRUPTED

    monkeypatch.setattr("cv2.VideoCapture", FakeCapture)
    monkeypatch.setattr(ModelDetectionSource, "__call__", detect_stub)
    flight = FrameLoop(["camera:0"], SurveyOptions(rate=10))
    flight.frame_processor.detection_source.refiner = None
    flight.process_frames(record_frame)
    vessels, _ = flight.frame_processor.collect_vessels()
    assert [[track.id for track in vessel.all_tracks] for vessel in vessels] == [[1], [2]]


def test_live_survey_writes_video_and_report(rtsp_stream, shipdet, tmp_path):
    with rtsp_stream() as (address, _):
        shipdet("survey", address, "--out", tmp_path / "out", "--seconds", 2, "--gsd", 0.3, "--pitch", -90)
    assert len(list(Video(tmp_path / "out/annotated.mp4"))) > 1
    assert (tmp_path / "out/report.html").is_file()


def test_connection_error_omits_credentials(shipdet, unused_port, tmp_path):
    output = shipdet("survey", f"rtsp://pilot:secret@127.0.0.1:{unused_port}/key", "--out", tmp_path, status=1)
    assert f"No video from rtsp://127.0.0.1:{unused_port}." in output
    assert "secret" not in output
    assert "key" not in output


def test_rate_controller_reduces_load_and_recovers():
    rate_controller = RateController(0.25, True)
    for elapsed_s, interval_s, resolution_scale in ((1, 1.25, 0.5), (0.05, 0.25, 1)):
        for _ in range(40):
            rate_controller.record_processing_time(elapsed_s)
        assert rate_controller.get_interval_s() == pytest.approx(interval_s, abs=0.01)
        assert rate_controller.resolution_scale == pytest.approx(resolution_scale, abs=0.01)
