"""The survey's frame loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path

from shipdet.annotations.samples import normalize_class_name
from shipdet.errors import InputError
from shipdet.io.video import Frame, open_video_writer
from shipdet.survey.calibration import pitch_estimation, verification
from shipdet.survey.calibration.camera_calibration import Calibration, resolve_calibration
from shipdet.survey.calibration.lenses import load_lens_selector
from shipdet.survey.components import SurveyComponent
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.image_track_merging import ListedVessel
from shipdet.survey.measurement.scale.fusion import fuse_scale
from shipdet.survey.options import ScaleOptions, StopReason, SurveyOptions
from shipdet.survey.outputs.preview import QUIT_KEY, RESET_KEY, draw_preview, open_preview_window, show_preview
from shipdet.survey.pipeline.frame_processor import FrameAnalysis, FrameProcessor
from shipdet.survey.sources.detections import DetectionSource, FileDetectionSource, ModelDetectionSource
from shipdet.survey.sources.flight_files import format_names
from shipdet.survey.sources.frames import FrameSource, SampledFrame, open_recorded_flight
from shipdet.survey.sources.stream import LiveSource, RateController, is_live_source
from shipdet.tracking.camera_motion import match_optical_flow, match_orb
from shipdet.utils.logging import track_progress
from shipdet.utils.prefetch import iterate_in_background
from shipdet.utils.process import map_with_prefetch

MIN_MOTION_RATE_HZ = 4  # for camera motion estimation, which is cheaper than detection
ANALYZED_BUFFER_SIZE = 2  # frames that wait for the trackers
LIVE_FRAME_RATE = Fraction(30)  # nominal: each frame of a live recording has a separate timestamp
STOP_REASON_BY_SIGNAL: dict[int, StopReason] = {
    signal.SIGINT: StopReason.INTERRUPTED,
    signal.SIGTERM: StopReason.TERMINATED,
}


class FrameLoop:
    """Feeds a flight's frames to a `FrameProcessor`. The constructor validates all inputs and writes nothing.

    Attributes:
        calibration: `collect_vessels` verifies it against the images, and adds the flight's scale.
        stop_reason: Setting it ends `process_frames` after the current frame.
        elapsed_s: The flight time of the last processed frame.
    """

    def __init__(self, sources: Sequence[str], options: SurveyOptions) -> None:
        self.options = options
        if options.show:
            open_preview_window()
        self.detection_source = _open_detection_source(options)
        self.frame_source = _open_frame_source(sources)
        detection_stride = math.ceil(MIN_MOTION_RATE_HZ / options.rate)
        self.detection_stride = 1 if options.boxes or self.frame_source.is_photo_sequence else detection_stride
        is_adaptive = self.frame_source.is_live and SurveyComponent.MONITOR not in options.without
        self.rate_controller = RateController(1 / (options.rate * detection_stride), is_adaptive)
        sampled_frames = self.frame_source.sample_frames(self.rate_controller.get_interval_s)
        if not (first_frame := next(sampled_frames, None)):
            raise InputError(self.frame_source.problems[0])
        self._sampled_frames = chain([first_frame], sampled_frames)
        self._close_source = sampled_frames.close
        self.calibration = _load_calibration(self.frame_source, options.scale)
        self.frame_processor = FrameProcessor(
            self.frame_source,
            self.calibration,
            self.detection_source,
            options.motion,
            options.without,
            self.rate_controller.target_interval_s * self.detection_stride,
        )
        self._motion_sampler = verification.MotionSampler(self.frame_source.telemetry)
        self.stop_reason = StopReason.END_OF_INPUT
        self.elapsed_s = 0.0

    @property
    def notes(self) -> list[str]:
        """Sentences about the files and the assumptions."""
        duration_notes = [
            f"The telemetry of {recording.path.name} ends at {recording.telemetry_duration_s:.0f} s, "
            f"and the video at {recording.duration_s:.0f} s."
            for recording in self.frame_source.recordings
            if verification.compute_telemetry_excess_s(recording)
        ]
        return [*self.frame_source.notes, *duration_notes, *self.calibration.notes]

    @property
    def problems(self) -> list[str]:
        """Sentences about the parts of the input that are missing from the survey."""
        recordings = self.frame_source.recordings
        problems = self.frame_source.problems + [
            f"{recording.path}: shorter than its telemetry, so it was probably cut short"
            for recording in recordings
            if not recording.has_stored_duration and verification.compute_telemetry_excess_s(recording) > 0
        ]
        names = [recording.path.name for recording in recordings if not recording.has_telemetry]
        if 0 < len(names) < len(recordings) and self.calibration.requires_telemetry:
            problems.append(f"No vessel is measured in {format_names(names)}, for lack of telemetry.")
        return problems

    def process_frames(
        self, on_frame: Callable[[SampledFrame], None] = lambda _: None, recording_path: Path | None = None
    ) -> None:
        """Process frames until the source ends or `stop_reason` is set, calling `on_frame` after each.

        `recording_path` receives the annotated video of a live source, which cannot be rendered afterward.
        """
        options = self.options
        with ExitStack() as stack:
            stack.callback(self._close_source)
            write_frame = None
            if recording_path:
                write_frame = stack.enter_context(open_video_writer(recording_path, LIVE_FRAME_RATE))
            stack.enter_context(self._defer_signals())
            processed_frames = stack.enter_context(closing(self._iterate_processed_frames()))
            for sampled_frame in track_progress(processed_frames, "Surveying", self._estimate_frame_count()):
                self.elapsed_s = sampled_frame.telemetry_sample.time_s
                on_frame(sampled_frame)
                if options.show or write_frame:
                    self._update_preview(sampled_frame, write_frame)
                if self.stop_reason.is_interruption:
                    break
                if options.seconds and self.elapsed_s >= options.seconds:
                    self.stop_reason = StopReason.TIME_LIMIT
                    break

    def collect_vessels(self) -> tuple[list[ListedVessel], Georeference | None]:
        """Return the vessels so far and the georeference, and correct `calibration` from the images."""
        self.calibration = self.frame_processor.calibration
        vessels, georeference = self.frame_processor.collect_vessels()
        if not self.calibration.is_metric:
            return vessels, georeference
        for video_index, recording in enumerate(self.frame_source.recordings):
            motion_samples = self._motion_sampler.samples_by_video[video_index]
            if contradiction := verification.find_contradiction(recording, motion_samples):
                self.calibration = verification.reject_telemetry(self.calibration, recording, contradiction)
                return vessels, georeference and replace(georeference, is_georeferenced=False, scale=None)
        self.calibration = fuse_scale(self.calibration, vessels, self.frame_processor.hull_samples, georeference)
        motion_samples = list(chain(*self._motion_sampler.samples_by_video.values()))
        self.calibration = verification.cover_scale_changes(self.calibration, motion_samples)
        return vessels, georeference

    def _update_preview(self, sampled_frame: SampledFrame, write_frame: Callable[[Frame], None] | None) -> None:
        """Draw the visible tracks, record and display the result, and handle the user's key."""
        tracks = self.frame_processor.visible_tracks
        image = draw_preview(sampled_frame.image, tracks, self.detection_source.class_names)
        if write_frame:
            write_frame(Frame(image, sampled_frame.telemetry_sample.time_s))
        key = show_preview(image) if self.options.show else ""
        if key == RESET_KEY:
            self.frame_processor.reset_trackers()
        elif key == QUIT_KEY:
            self.stop_reason = StopReason.INTERRUPTED

    def _iterate_processed_frames(self) -> Generator[SampledFrame]:
        def analyze_frame(indexed_frame: tuple[int, SampledFrame]) -> tuple[SampledFrame, float, FrameAnalysis]:
            index, sampled_frame = indexed_frame
            start_s = time.perf_counter()
            resolution_scale = None if index % self.detection_stride else self.rate_controller.resolution_scale
            return sampled_frame, start_s, self.frame_processor.analyze_frame(sampled_frame, resolution_scale)

        indexed_frames = enumerate(self._sampled_frames)
        if self.frame_source.is_live:  # a prefetch queue would add latency
            analyzed_frames = (analyze_frame(indexed_frame) for indexed_frame in indexed_frames)
        else:  # decoding, detection and tracking run concurrently
            prefetched_frames = map_with_prefetch(analyze_frame, indexed_frames)
            analyzed_frames = iterate_in_background(prefetched_frames, ANALYZED_BUFFER_SIZE)
        with closing(analyzed_frames):
            for sampled_frame, start_s, analysis in analyzed_frames:
                self.frame_processor.update_tracks(sampled_frame, analysis)
                self._sample_motion(sampled_frame, analysis)
                yield sampled_frame
                self.rate_controller.record_processing_time(time.perf_counter() - start_s)

    def _sample_motion(self, sampled_frame: SampledFrame, analysis: FrameAnalysis) -> None:
        is_metric_video = self.frame_processor.calibration.is_metric and self.frame_source.videos
        if is_metric_video and analysis.local_camera and not analysis.no_size_reason:
            frame = verification.MotionFrame(
                sampled_frame.video_index, sampled_frame.telemetry_sample, analysis.thumbnail, analysis.local_camera
            )
            self._motion_sampler.add_frame(frame)

    def _estimate_frame_count(self) -> int | None:
        duration_s = sum(video.duration_s for video in self.frame_source.videos)
        return round(duration_s / self.rate_controller.target_interval_s) or self.frame_source.frame_count

    @contextmanager
    def _defer_signals(self) -> Iterator[None]:
        """Defer SIGINT and SIGTERM to the end of the current frame, so that no track is left partially updated."""

        def handle_signal(signal_number: int, _: object) -> None:
            self.stop_reason = STOP_REASON_BY_SIGNAL[signal_number]
            self.frame_source.request_stop()

        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for signal_number in STOP_REASON_BY_SIGNAL:
                    stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
            yield


def _open_detection_source(options: SurveyOptions) -> DetectionSource:
    source = FileDetectionSource(options.boxes) if options.boxes else ModelDetectionSource(options.model)
    class_keys = set(map(normalize_class_name, source.class_names))
    for name in options.scale.class_factors:
        if normalize_class_name(name) not in class_keys:
            raise InputError(f"--class-factor names '{name}', but the classes are {source.class_names}")
    return source


def _open_frame_source(sources: Sequence[str]) -> FrameSource:
    if not any(map(is_live_source, sources)):
        return open_recorded_flight([Path(source).expanduser() for source in sources])
    if len(sources) > 1:
        raise InputError(f"A live source must be the only source, but {len(sources)} were given")
    return LiveSource(sources[0])


def _load_calibration(frame_source: FrameSource, options: ScaleOptions) -> Calibration:
    """Load the user's profile, estimate the pitch from the images if nothing states it, and resolve the calibration."""
    lens_selector = load_lens_selector(options, frame_source.telemetry, frame_source.recordings)
    pitch_estimate = None
    if options.pitch is None and "pitch" not in frame_source.telemetry.series and not frame_source.is_live:
        pitch_estimate = pitch_estimation.estimate_pitch(
            frame_source.sample_frames(lambda: pitch_estimation.INTERVAL_S),
            lens_selector.build_lens,
            match_orb if frame_source.is_photo_sequence else match_optical_flow,
        )
    return resolve_calibration(options, frame_source.telemetry, frame_source.recordings, lens_selector, pitch_estimate)
