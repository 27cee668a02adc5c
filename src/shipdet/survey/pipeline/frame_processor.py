"""Processing a flight frame by frame: detection, camera motion and both trackers."""

import math
from collections.abc import Collection
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array, Detections, Size, fit_boxes_to_corners, to_corners
from shipdet.geometry.camera import Camera
from shipdet.geometry.geodesy import Origin
from shipdet.survey.calibration.camera_calibration import Calibration
from shipdet.survey.components import NoSizeReason, SurveyComponent
from shipdet.survey.measurement.duplicates import find_suspected_duplicates
from shipdet.survey.measurement.georeferencing import Georeference, estimate_georeference
from shipdet.survey.measurement.hull_views import HullViewCache
from shipdet.survey.measurement.image_observations import classify_detections, is_scoring_due, score_image_tracks
from shipdet.survey.measurement.image_track_merging import MIN_SCORE, ListedVessel, count_unmeasured_vessels
from shipdet.survey.measurement.observation_store import FramePose, ObservationStore
from shipdet.survey.measurement.observations import (
    PlaneObserver,
    compute_edge_clearance,
    has_measurable_depression,
    is_detection_expected,
)
from shipdet.survey.measurement.scale.hull_samples import HullSamples, collect_hull_samples
from shipdet.survey.measurement.track_merging import count_vessels
from shipdet.survey.measurement.track_store import DetectionRank, TrackStore
from shipdet.survey.measurement.visual_odometry import VisualOdometry
from shipdet.survey.outputs.preview import VisibleTracks
from shipdet.survey.outputs.searched_frames import FrameSampler
from shipdet.survey.sources.detections import DetectionSource, QuadDetections
from shipdet.survey.sources.frames import FrameSource, SampledFrame
from shipdet.tracking import appearance
from shipdet.tracking.box_flow import compute_box_flow
from shipdet.tracking.camera_motion import MATCHERS, NO_MATCHES, Thumbnail, fit_image_similarity, reproject_boxes
from shipdet.tracking.image_tracker import BoxTransform, ImageTracker
from shipdet.tracking.tracker import TIMEOUT_S, FlowVelocities, Tracker, TrackerOptions, compute_track_boxes

SPARSE_INTERVAL_S = 0.34  # above this detection interval, a vessel visible for 1 s may appear in only two frames
FLOW_STD_PX = 0.5  # thumbnail pixels, between two registered frames
UNREGISTERED_FLOW_STD_PX = 4.0
MAX_FLOW_INTERVAL_S = 1.0


class FrameAnalysis(NamedTuple):
    """The per-frame results that do not depend on earlier frames."""

    local_camera: Camera | None  # above the origin, facing north
    no_size_reason: NoSizeReason | None  # if it applies to the whole frame
    thumbnail: Thumbnail
    quad_detections: QuadDetections | None = None  # None if detection did not run on the frame
    descriptors: Array = np.zeros((0, *appearance.DESCRIPTOR_SHAPE))


class ProcessedFrame(NamedTuple):
    pose: FramePose
    thumbnail: Thumbnail


class FrameProcessor:
    """Runs detection, camera motion estimation and tracking on a flight's frames.

    `analyze_frame` is independent of earlier frames, so threads may prefetch it. `update_tracks` takes its results in
    order. Every detection goes to the image tracker, and measurable ones also go to the plane tracker. `interval_s` is
    the time between the frames on which detection runs.
    """

    def __init__(
        self,
        frame_source: FrameSource,
        calibration: Calibration,
        detection_source: DetectionSource,
        motion_method: str,
        disabled_components: Collection[SurveyComponent],
        interval_s: float,
    ) -> None:
        self.calibration = calibration
        self.detection_source = detection_source
        self.origin = None
        series = frame_source.telemetry.series
        if calibration.is_metric and "latitude" in series:
            self.origin = Origin(float(series["latitude"][1][0]), float(series["longitude"][1][0]))
        self.observation_store = ObservationStore()
        self.hull_views = HullViewCache()
        self.frame_sampler = FrameSampler()
        self.visible_tracks = VisibleTracks()
        self.hull_samples: HullSamples | None = None  # `collect_vessels` sets it

        self._is_photo_sequence = frame_source.is_photo_sequence
        self._merge_revisits = SurveyComponent.REVISITS not in disabled_components
        self._caches_hull_views = bool(frame_source.videos) and SurveyComponent.HULL_NUMBERS not in disabled_components
        self._match_points = None
        if SurveyComponent.MOTION not in disabled_components:
            self._match_points = MATCHERS["orb" if self._is_photo_sequence else motion_method]
        class_count = len(detection_source.class_names)
        min_hit_count = 1 if self._is_photo_sequence else 2 if interval_s > SPARSE_INTERVAL_S else 3
        self._track_ids = count(1)
        self._tracker = Tracker(
            create_tracker_options(class_count, min_hit_count, disabled_components), self._track_ids
        )
        self._image_tracker = ImageTracker(class_count, self._is_photo_sequence)
        self._observer = PlaneObserver(self._tracker, self.observation_store)
        self._odometry = VisualOdometry(self.origin, calibration.focal_variance_fraction)
        self._track_store = TrackStore(self._tracker, self._image_tracker, self.observation_store)
        self._previous: ProcessedFrame | None = None

    def analyze_frame(self, sampled_frame: SampledFrame, resolution_scale: float | None) -> FrameAnalysis:
        """Compute a frame's camera, thumbnail and detections. Skip detection if `resolution_scale` is None."""
        local_camera, no_size_reason = self.calibration.build_camera(sampled_frame)
        thumbnail = Thumbnail.from_image(sampled_frame.image)
        if resolution_scale is None:
            return FrameAnalysis(local_camera, no_size_reason, thumbnail)
        gsd_m = self.calibration.compute_detection_gsd(sampled_frame)
        quad_detections = self.detection_source(sampled_frame, gsd_m, resolution_scale)
        has_area = fit_boxes_to_corners(quad_detections.corners)[:, 3] > 0
        quad_detections = QuadDetections(*(column[has_area] for column in quad_detections))
        descriptors = appearance.compute_descriptors(thumbnail.rgb, quad_detections.corners / thumbnail.scale)
        return FrameAnalysis(local_camera, no_size_reason, thumbnail, quad_detections, descriptors)

    def update_tracks(self, sampled_frame: SampledFrame, analysis: FrameAnalysis) -> None:
        """Update the camera pose, both trackers and `visible_tracks` with the next frame's `analysis`."""
        image = sampled_frame.image
        pose, flow_source = self._update_motion(sampled_frame, analysis)
        if (detections := analysis.quad_detections) is None:
            self._tracker.advance_to(pose.time_s)
        else:
            self.frame_sampler.add_frame(pose.time_s, analysis.thumbnail.rgb)
            self.observation_store.frame_poses[pose.frame_index] = pose
            plane_track_ids = self._update_plane_tracks(image, pose, analysis, detections, flow_source)
            self._update_image_tracks(image, pose, analysis, detections, plane_track_ids)
            observed_corners = self.observation_store.pop_new_corners()
            if self._caches_hull_views:
                self.hull_views.add_views(pose.frame_index, image, observed_corners)
        self._track_store.store_ended_tracks()
        self.visible_tracks = self._find_visible_tracks(pose, analysis, (image.shape[1], image.shape[0]))
        self._previous = ProcessedFrame(pose, analysis.thumbnail)

    def reset_trackers(self) -> None:
        self._tracker.reset()
        self._image_tracker.reset()

    def collect_vessels(self) -> tuple[list[ListedVessel], Georeference | None]:
        """Return the vessels so far, whose ids count from 1, and the georeference if any frame had a camera.

        Vessels are ordered by their first `DetectionRank`, so that their ids do not depend on the calibration.
        Tracking can continue afterward.
        """
        tracks = self._track_store.summarize_tracks()
        first_detections = self._track_store.first_detections
        georeference = None
        measured = []
        if self._odometry.pose_samples:
            georeference = estimate_georeference(self._odometry.pose_samples, is_video=not self._is_photo_sequence)
            measured = count_vessels(tracks.plane_tracks, georeference, self._merge_revisits, tracks.links)
        unmeasured = count_unmeasured_vessels(
            tracks.image_tracks, measured, georeference, self._is_photo_sequence, self._merge_revisits
        )
        vessels: list[ListedVessel] = [*measured, *unmeasured]
        vessels.sort(key=lambda vessel: min(first_detections[track.id] for track in vessel.all_tracks))
        if georeference:
            self.hull_samples = collect_hull_samples(
                vessels,
                tracks.plane_tracks,
                self.observation_store.frame_poses.values(),
                self._odometry.pose_samples,
                georeference,
                is_video=not self._is_photo_sequence,
            )
        duplicates = find_suspected_duplicates(vessels, georeference, self.observation_store.frame_poses.values())
        for index, original_index in duplicates.items():
            vessels[index].suspected_duplicate_of = original_index + 1
        return vessels, georeference

    def close(self) -> None:
        """Delete the temporary files."""
        self.observation_store.close()
        self.hull_views.close()
        self._track_store.close()

    def _update_motion(
        self, sampled_frame: SampledFrame, analysis: FrameAnalysis
    ) -> tuple[FramePose, ProcessedFrame | None]:
        """Advance the camera pose and the image tracks. Return the pose, and the previous frame if flow can use it."""
        previous = self._previous
        previous_camera = previous.pose.camera if previous else None
        is_photo = self._is_photo_sequence
        telemetry = sampled_frame.telemetry_sample
        matches = NO_MATCHES
        if previous and self._match_points:
            matches = self._match_points(previous.thumbnail, analysis.thumbnail)
        similarity = fit_image_similarity(matches, analysis.thumbnail.scale)
        background_transform: BoxTransform | None = similarity.transform_boxes if similarity else None
        is_new_file = previous is not None and sampled_frame.video_index != previous.pose.source_index
        is_cut = (is_new_file or is_photo) and not similarity
        camera = None
        if analysis.local_camera:
            can_register = previous_camera and analysis.no_size_reason is not NoSizeReason.TOO_LOW
            may_be_cut = is_new_file or (is_photo and not self.origin and self._match_points is not None)
            camera_matches = matches if can_register else NO_MATCHES
            camera = self._odometry.update(analysis.local_camera, camera_matches, telemetry, may_be_cut)
            is_cut = self._odometry.pose_samples[-1].is_cut
            if self.origin and previous_camera:
                background_transform = partial(reproject_boxes, source=previous_camera, target=camera)
        if is_cut:
            self.reset_trackers()
        elif is_photo and background_transform is None:
            self._image_tracker.reset()
        has_flow = self._match_points and not is_cut and not is_photo
        is_recent = previous and 0 < telemetry.time_s - previous.pose.time_s < MAX_FLOW_INTERVAL_S
        flow_source = previous if has_flow and is_recent else None
        thumbnails = (flow_source.thumbnail, analysis.thumbnail) if flow_source else None
        self._image_tracker.predict_boxes(telemetry.time_s, background_transform, thumbnails)
        return FramePose(sampled_frame.video_index, sampled_frame.frame_index, telemetry.time_s, camera), flow_source

    def _update_plane_tracks(
        self,
        image: Array,
        pose: FramePose,
        analysis: FrameAnalysis,
        quads: QuadDetections,
        flow_source: ProcessedFrame | None,
    ) -> Array:
        """Track and measure the measurable detections. Return the track id (n,) of each of `quads`, or 0."""
        track_ids = np.zeros(len(quads.scores), int)
        camera = pose.camera
        if not camera or not analysis.local_camera or analysis.no_size_reason:
            self._tracker.advance_to(pose.time_s)
            return track_ids
        is_fully_visible = compute_edge_clearance(quads.corners, camera.lens.size) >= 0
        indices = np.flatnonzero(is_fully_visible & has_measurable_depression(camera, quads.corners))
        corners = quads.corners[indices]
        detections = Detections(camera.to_ground_boxes(corners), quads.classes[indices], quads.scores[indices])
        flow = self._measure_flow(corners, ProcessedFrame(pose, analysis.thumbnail), flow_source)
        tracks, rows = self._tracker.update(pose.time_s, detections, analysis.descriptors[indices], flow)
        track_ids[indices[rows]] = tracks["id"]
        for index in indices[rows][tracks["hit_count"] == 1].tolist():
            self._track_store.record_detection(int(track_ids[index]), DetectionRank(False, pose.frame_index, index))
        self._observer.observe_tracks(
            image, pose, camera, analysis.local_camera, tracks, detections[rows], self.detection_source.refiner
        )
        track_corners = camera.to_image(to_corners(compute_track_boxes(self._tracker.tracks)))
        self._tracker.count_expected_hits(is_detection_expected(camera, track_corners))
        return track_ids

    def _measure_flow(
        self, corners: Array, frame: ProcessedFrame, previous: ProcessedFrame | None
    ) -> FlowVelocities | None:
        """Return each box's velocity on the plane, from the optical flow back to the `previous` frame."""
        camera = frame.pose.camera
        if not camera or not previous or not (previous_camera := previous.pose.camera):
            return None
        centers_px = corners.mean(axis=1)
        positions = camera.to_ground(centers_px)
        # The two initial estimates are a moored vessel, and a vessel that the camera follows.
        initial_shifts = previous_camera.to_image(positions) - centers_px, np.zeros_like(centers_px)
        shifts_px = compute_box_flow(frame.thumbnail, previous.thumbnail, corners, initial_shifts)
        interval_s = frame.pose.time_s - previous.pose.time_s
        velocities = (positions - previous_camera.to_ground(centers_px + shifts_px)) / interval_s
        std_px = FLOW_STD_PX if self._odometry.pose_samples[-1].is_registered else UNREGISTERED_FLOW_STD_PX
        return FlowVelocities(velocities, std_px * frame.thumbnail.scale * camera.compute_gsd(positions) / interval_s)

    def _update_image_tracks(
        self, image: Array, pose: FramePose, analysis: FrameAnalysis, quads: QuadDetections, plane_track_ids: Array
    ) -> None:
        """Track every detection in the image, and score those that the plane tracker cannot measure."""
        detections = Detections(fit_boxes_to_corners(quads.corners), quads.classes, quads.scores)
        tracks, indices = self._image_tracker.update(pose.frame_index, detections, analysis.descriptors)
        is_truncated = compute_edge_clearance(quads.corners, (image.shape[1], image.shape[0])) < 0
        reasons = [analysis.no_size_reason] * len(quads.scores)
        if analysis.local_camera and not analysis.no_size_reason:
            reasons = classify_detections(analysis.local_camera, quads.corners)
        due_tracks = {}
        states = tracks[["id", "first_s", "hit_count", "is_isolated"]].tolist()
        for index, (tracker_id, first_s, hit_count, is_isolated) in zip(indices.tolist(), states, strict=True):
            evidence = self._track_store.evidence[tracker_id]
            evidence.is_on_plane = bool(plane_track_ids[index])
            if evidence.is_on_plane:
                evidence.link_plane_track(int(plane_track_ids[index]), is_isolated)
            elif reason := reasons[index]:
                evidence.track_id = evidence.track_id or next(self._track_ids)
                rank = DetectionRank(bool(is_truncated[index]), pose.frame_index, index)
                self._track_store.record_detection(evidence.track_id, rank)
                if (self._is_photo_sequence or hit_count > 1) and is_scoring_due(evidence, first_s, pose.time_s):
                    due_tracks[index] = evidence, reason
        if due_tracks:
            due_detections = detections[np.array(list(due_tracks))]
            refiner = self.detection_source.refiner
            score_image_tracks(image, pose, list(due_tracks.values()), due_detections, refiner, self.observation_store)

    def _find_visible_tracks(self, pose: FramePose, analysis: FrameAnalysis, image_size: Size) -> VisibleTracks:
        """Return the tracks whose centers are in the frame, the most recently detected first."""
        camera = None if analysis.no_size_reason else pose.camera
        plane_tracks = self._tracker.tracks if camera else self._tracker.tracks[:0]
        plane_boxes = compute_track_boxes(plane_tracks)
        plane_corners = camera.to_image(to_corners(plane_boxes)) if camera else np.zeros((0, 4, 2))

        image_tracks = self._image_tracker.tracks
        evidence = [self._track_store.evidence[tracker_id] for tracker_id in image_tracks["id"].tolist()]
        is_unmeasured = np.array([item.track_id > 0 and not item.is_on_plane for item in evidence], bool)
        image_rows = np.flatnonzero(is_unmeasured & (pose.time_s - image_tracks["last_s"] <= TIMEOUT_S))
        image_tracks = image_tracks.take(image_rows)
        image_ids = np.array([evidence[row].track_id for row in image_rows], int)
        image_scores = np.array([max(evidence[row].scores, default=0) for row in image_rows])

        corners = np.concatenate([plane_corners, to_corners(image_tracks["box"])])
        centers = corners.mean(axis=1)
        order = np.argsort(-np.concatenate([plane_tracks["last_s"], image_tracks["last_s"]]), kind="stable")
        order = order[((centers > 0) & (centers < image_size)).all(axis=1)[order]]
        class_score_sums = np.concatenate([plane_tracks["class_score_sums"], image_tracks["class_score_sums"]])
        return VisibleTracks(
            ids=np.concatenate([plane_tracks["id"], image_ids])[order],
            corners=corners[order],
            classes=class_score_sums.argmax(axis=1)[order],
            sizes=np.concatenate([plane_boxes, image_tracks["box"]])[order, 2:4],
            is_metric=(order < len(plane_tracks)) & self.calibration.is_metric,
            is_confirmed=np.concatenate([plane_tracks["is_confirmed"], image_scores >= MIN_SCORE])[order],
        )


def create_tracker_options(
    class_count: int, min_hit_count: int, disabled_components: Collection[SurveyComponent]
) -> TrackerOptions:
    return TrackerOptions(
        class_count=class_count,
        min_hit_count=min_hit_count,
        timeout_s=math.inf if SurveyComponent.TIMEOUT in disabled_components else TIMEOUT_S,
        use_kalman=SurveyComponent.KALMAN not in disabled_components,
        use_appearance=SurveyComponent.APPEARANCE not in disabled_components,
        smooth_positions=SurveyComponent.POSITION_SMOOTHING not in disabled_components,
        smooth_angles=SurveyComponent.ANGLE_SMOOTHING not in disabled_components,
        lock_sizes=SurveyComponent.SIZE_LOCK not in disabled_components,
    )
