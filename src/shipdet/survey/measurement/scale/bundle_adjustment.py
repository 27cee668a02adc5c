"""Robust least squares over the rays to moored hulls, with GPS as the only metric reference.

The unknowns are the camera correction, the telemetry delay, the compass bias and a velocity common to all hulls; the
pose errors at knots about a second apart; each frame's GPS jitter; and each hull track's position, velocity and deck
height. Only the cost of the GPS errors may depend on the scale. Any other cost that does would bias it in proportion to
the number of hulls. Residuals are therefore in the image, and a hull's velocity and deck height follow the scale.
See docs/measuring.md for the sources of the priors.
"""

import math
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from shipdet.geometry.boxes import Array
from shipdet.geometry.similarity import rotate_vectors
from shipdet.survey.calibration.camera_correction import CameraCorrection, DeckOffset
from shipdet.survey.measurement.georeferencing import COMPASS_PRIOR_STD_RAD, GPS_DRIFT, GaussMarkovProcess
from shipdet.survey.measurement.scale.hull_samples import HullSamples

KNOT_INTERVAL_S = 0.99
YAW_DRIFT = GaussMarkovProcess(std=math.radians(1), time_constant_s=20)
BAROMETER_DRIFT = GaussMarkovProcess(std=0.5, time_constant_s=60)
GIMBAL_JITTER_RAD = math.radians(0.2)
MIN_GPS_JITTER_M = 0.15
DELAY_STD_S = 0.1  # the error of the georeference's estimate
COMMON_VELOCITY_STD_M_S = 0.05
POSITION_STD_M = 1e4  # uninformative
# Initial values of three standard deviations that are estimated from the flight. The last two are those of a small
# vessel, and are multiplied by hypot(1, length / LARGE_VESSEL_LENGTH_M).
CENTER_STD = 0.01  # hull lengths
SWING_STD_M_S = 0.1
DECK_STD_M = 1.0
LARGE_VESSEL_LENGTH_M = 50.0
PRIOR_SAMPLE_COUNT = 6  # the weight of the initial values, in degrees of freedom
MIN_CENTER_STD_PX = 0.5
STUDENT_DEGREES_OF_FREEDOM = 4
MAX_DECK_Z_SCORE = 2.0  # so that a hull that moves along the path cannot widen the prior until it admits that hull
MAX_STEP = 0.25  # of the log focal length and the log height, in one iteration
MIN_ITERATION_COUNT = 3  # before convergence is tested, because the weights also change
MAX_ITERATION_COUNT = 10
CONVERGENCE_STEP = 2e-4  # of the log focal length and the log height
DIFFERENCE_STEP = 1e-6
MIN_DEPTH_M = 1.0
INDEX_TYPE = np.int32  # of sparse matrices, as SuperLU requires
VARIABLE_COUNT = 12  # on which one ray depends; each is linear in the parameters

PARAMETER_GROUPS = {  # name: (what it is repeated for, dimension)
    "camera": ("flight", 4),
    "delay": ("flight", 1),
    "compass_bias": ("flight", 1),
    "common_velocity": ("flight", 2),
    "gps_drift": ("knot", 2),
    "gimbal_jitter": ("knot", 2),
    "yaw_drift": ("knot", 1),
    "barometer_drift": ("knot", 1),
    "gps_jitter": ("frame", 2),
    "position": ("track", 2),
    "velocity": ("track", 2),
    "deck": ("track", 1),
}
FLIGHT_PARAMETER_COUNT = sum(dimension for owner, dimension in PARAMETER_GROUPS.values() if owner == "flight")


class ParallaxFit(NamedTuple):
    """The result of the bundle adjustment."""

    correction: CameraCorrection
    deck_offsets: dict[int, DeckOffset]  # by vessel index
    deck_std_m: float  # of a small vessel that has no hull track
    common_speed_m_s: float
    common_velocity_chi_square: float  # with 2 degrees of freedom if the hulls do not drift together


def compute_size_factors(lengths_m: Array) -> Array:
    """Return the factors by which the deck height and the apparent velocity vary more than a small vessel's."""
    return np.hypot(1, lengths_m / LARGE_VESSEL_LENGTH_M)


def adjust_bundle(samples: HullSamples, prior: CameraCorrection) -> ParallaxFit:
    """Return the posterior of the camera correction, whose `prior` has a mean of 0, and each vessel's deck height."""
    adjustment = _BundleAdjustment(samples, prior)
    for iteration in range(MAX_ITERATION_COUNT):
        step = adjustment.update_parameters()
        adjustment.update_weights()
        if iteration >= MIN_ITERATION_COUNT and np.abs(step[:2]).max() < CONVERGENCE_STEP:
            break
    return adjustment.build_fit()


def _select_knot_times(times_s: Array) -> Array:
    """Return ascending times, at least `KNOT_INTERVAL_S` apart, that span `times_s`."""
    knot_times_s = [times_s.min()]
    for time_s in np.unique(times_s):
        if time_s - knot_times_s[-1] >= KNOT_INTERVAL_S:
            knot_times_s.append(time_s)
    return np.array([*knot_times_s, knot_times_s[-1] + KNOT_INTERVAL_S])


def _build_markov_precision(process: GaussMarkovProcess, times_s: Array) -> sparse.sparray:
    """Return the tridiagonal inverse covariance of `process` at the ascending `times_s`."""
    correlations = np.exp(-np.diff(times_s) / process.time_constant_s)
    weights = 1 / (process.std * np.sqrt(1 - np.append(0, correlations) ** 2))
    whitening = sparse.diags_array([weights, -correlations * weights[1:]], offsets=[0, -1])
    return whitening.T @ whitening


class _BundleAdjustment:
    """Gauss-Newton iterations with Student's t weights, and MacKay's updates of the three unknown variances."""

    def __init__(self, samples: HullSamples, prior: CameraCorrection) -> None:
        self.samples = samples
        self.prior = prior
        self.knot_times_s = _select_knot_times(samples.times_s)
        frame_times_s, self.frame_indices = np.unique(samples.times_s, return_inverse=True)
        self.first_rows = np.unique(samples.track_indices, return_index=True)[1]
        self.size_factors = compute_size_factors(samples.lengths_m[self.first_rows])
        # In the order of these keys, the normal matrix is block diagonal, then banded, with few dense rows at its end.
        sort_keys = {
            "track": np.full(len(self.first_rows), -np.inf),
            "knot": self.knot_times_s,
            "frame": frame_times_s,
            "flight": np.array([np.inf]),
        }
        counts = {owner: len(keys) for owner, keys in sort_keys.items()}
        sizes = [counts[owner] * dimension for owner, dimension in PARAMETER_GROUPS.values()]
        self.indices = {  # (dimension, count) for each group
            name: np.arange(end - size, end).reshape(PARAMETER_GROUPS[name][1], -1)
            for name, size, end in zip(PARAMETER_GROUPS, sizes, accumulate(sizes), strict=True)
        }
        self.parameters = np.zeros(sum(sizes))
        self.elimination_order = self._order_parameters(sort_keys)
        self.design = self._build_design_matrix()
        self.initial_variables = self._compute_initial_variables()
        self.center_std = CENTER_STD
        self.swing_std_m_s = SWING_STD_M_S
        self.deck_std_m = DECK_STD_M
        self.sample_weights = np.ones(len(samples.times_s))
        self.velocity_weights = np.ones(counts["track"])

    def _list_indices(self, owner: str) -> Array:
        """Return the parameter indices (count, dimension) of each track, knot or frame, or of the flight."""
        return np.concatenate([self.indices[name] for name, group in PARAMETER_GROUPS.items() if group[0] == owner]).T

    def _order_parameters(self, sort_keys: dict[str, Array]) -> Array:
        """Return all parameter indices by ascending key. `sort_keys` has one key for each row of `_list_indices`."""
        tables = [np.broadcast_arrays(self._list_indices(owner), keys[:, None]) for owner, keys in sort_keys.items()]
        indices, keys = (np.concatenate(columns, None) for columns in zip(*tables, strict=True))
        return indices[np.argsort(keys, kind="stable")]

    def _compute_initial_variables(self) -> Array:
        """Return the variables (n, 12) for hulls at the mean of their rays' intersections with the plane."""
        samples = self.samples
        directions = np.einsum("ni,nij->nj", samples.rays, samples.rotations[:, :2]) + samples.rotations[:, 2]
        points_m = samples.gps_positions_m + directions[:, :2] * (samples.heights_m / directions[:, 2])[:, None]
        variables = np.zeros((len(points_m), VARIABLE_COUNT))
        variables[:, :2] = np.column_stack(list(map(self._average_by_track, points_m.T))) - samples.gps_positions_m
        variables[:, 2] = samples.heights_m
        return variables

    def _average_by_track(self, values: Array) -> Array:
        """Return, for each of `values` (n,), the mean over its track."""
        track_indices = self.samples.track_indices
        return (np.bincount(track_indices, values) / np.bincount(track_indices))[track_indices]

    def _build_design_matrix(self) -> sparse.csr_array:
        """Return the linear map (12 n, parameter count) from the parameters to the variables."""
        samples = self.samples
        indices = self.indices
        tracks = samples.track_indices
        elapsed_s = samples.times_s - self._average_by_track(samples.times_s)
        knots = np.searchsorted(self.knot_times_s, samples.times_s, side="right") - 1
        fractions = (samples.times_s - self.knot_times_s[knots]) / np.diff(self.knot_times_s)[knots]
        log_focal, log_height, pitch, roll = indices["camera"]
        terms = [  # variable index, parameter indices and coefficients
            (2, indices["deck"][0, tracks], -1),
            (3, indices["compass_bias"][0], 1),
            (4, pitch, math.radians(1)),
            (5, roll, math.radians(1)),
            (6, log_focal, 1),
            (7, log_height, 1),
        ]
        knot_terms = [(2, indices["barometer_drift"][0]), (3, indices["yaw_drift"][0])]
        for axis in range(2):
            terms += [
                (axis, indices["position"][axis, tracks], 1),
                (8 + axis, indices["velocity"][axis, tracks], elapsed_s),
                (axis, indices["gps_jitter"][axis, self.frame_indices], 1),
                (axis, indices["common_velocity"][axis], elapsed_s),
                (axis, indices["delay"][0], -samples.gps_velocities_m_s[:, axis]),
            ]
            knot_terms += [(axis, indices["gps_drift"][axis]), (10 + axis, indices["gimbal_jitter"][axis])]
        for variable_index, columns in knot_terms:
            terms += [(variable_index, columns[knots], 1 - fractions), (variable_index, columns[knots + 1], fractions)]
        first_rows = VARIABLE_COUNT * np.arange(len(tracks))
        entries = (np.broadcast_arrays(first_rows + index, columns, values) for index, columns, values in terms)
        rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
        coordinates = rows.astype(INDEX_TYPE), columns.astype(INDEX_TYPE)
        return sparse.csr_array((values, coordinates), shape=(VARIABLE_COUNT * len(tracks), len(self.parameters)))

    def _build_prior_precision(self) -> sparse.sparray:
        samples = self.samples
        gps_jitter_m = max(math.sqrt(np.mean(samples.gps_residuals_m**2) / 2), MIN_GPS_JITTER_M)
        stds = {
            "delay": DELAY_STD_S,
            "compass_bias": COMPASS_PRIOR_STD_RAD,
            "common_velocity": COMMON_VELOCITY_STD_M_S,
            "gimbal_jitter": GIMBAL_JITTER_RAD,
            "gps_jitter": gps_jitter_m,
            "position": POSITION_STD_M,
            "velocity": self.swing_std_m_s * self.size_factors / np.sqrt(self.velocity_weights),
            "deck": self.deck_std_m * self.size_factors,
        }
        blocks = {
            name: sparse.diags_array(np.broadcast_to(std, self.indices[name].shape).ravel() ** -2.0)
            for name, std in stds.items()
        }
        blocks["camera"] = np.linalg.inv(self.prior.covariance)
        blocks["gps_drift"] = sparse.block_diag([_build_markov_precision(GPS_DRIFT, self.knot_times_s)] * 2)
        blocks["yaw_drift"] = _build_markov_precision(YAW_DRIFT, self.knot_times_s)
        blocks["barometer_drift"] = _build_markov_precision(BAROMETER_DRIFT, self.knot_times_s)
        return sparse.block_diag([blocks[name] for name in PARAMETER_GROUPS])

    def _compute_variables(self) -> Array:
        return self.initial_variables + (self.design @ self.parameters).reshape(-1, VARIABLE_COUNT)

    def _project_hulls(self, variables: Array) -> Array:
        """Return the rays (n, 2) that `variables` (n, 12) predict.

        The columns are the hull's offset east, south and down from the camera; the corrections of yaw, pitch and roll
        in radians; those of the log focal length and the log height; the hull's own displacement east and south; and
        the gimbal's jitter along the image's axes. The offset down, the displacement and the jitter are at the
        uncorrected scale and focal length, so that their priors do not depend on the correction.
        """
        height_ratios = 1 + self.prior.reference_height * np.expm1(variables[:, 7]) / self.samples.heights_m
        focal_ratios = np.exp(variables[:, 6:7])
        displacements_m = variables[:, 8:10] * height_ratios[:, None] / focal_ratios
        horizontal_m = rotate_vectors(variables[:, :2] + displacements_m, -variables[:, 3])
        offsets_m = np.column_stack([horizontal_m, variables[:, 2] * height_ratios])
        points = np.einsum("nij,nj->ni", self.samples.rotations, offsets_m)
        points[:, 1:] = rotate_vectors(points[:, 1:], -variables[:, 4])
        points[:, :2] = rotate_vectors(points[:, :2], -variables[:, 5])
        rays = points[:, :2] * focal_ratios / points[:, 2:].clip(MIN_DEPTH_M)
        jitter_rad = variables[:, 10:]
        # The image motion of a small rotation, to first order.
        return rays + jitter_rad + self.samples.rays * np.vecdot(self.samples.rays, jitter_rad)[:, None]

    def _compute_ray_stds(self) -> Array:
        samples = self.samples
        depths_m = np.einsum("ni,ni->n", samples.rotations[:, 2], self.initial_variables[:, :3]).clip(MIN_DEPTH_M)
        return np.hypot(self.center_std * samples.lengths_m / depths_m, MIN_CENTER_STD_PX / samples.focals_px)

    def _linearize_residuals(self) -> tuple[sparse.csr_array, Array]:
        """Return the Jacobian (2 n, parameter count) and the residuals (2 n,) of the rays, both weighted."""
        variables = self._compute_variables()
        rays = self._project_hulls(variables)
        weights = (np.sqrt(self.sample_weights) / self._compute_ray_stds())[:, None]
        shifted_rays = (self._project_hulls(variables + step) for step in DIFFERENCE_STEP * np.eye(VARIABLE_COUNT))
        derivatives = np.stack([weights * (shifted - rays) / DIFFERENCE_STEP for shifted in shifted_rays], axis=-1)
        block_indices = np.arange(len(rays) + 1, dtype=INDEX_TYPE)
        jacobian = sparse.bsr_array((derivatives, block_indices[:-1], block_indices)).tocsr() @ self.design
        return jacobian, (weights * (self.samples.rays - rays)).ravel()

    def _build_normal_equations(self) -> tuple[sparse.csc_array, Array]:
        jacobian, residuals = self._linearize_residuals()
        precision = self._build_prior_precision()
        return sparse.csc_array(jacobian.T @ jacobian + precision), jacobian.T @ residuals - precision @ self.parameters

    def update_parameters(self) -> Array:
        """Take one Gauss-Newton step, update the variances, and return the step before it is limited.

        The matrices of a long flight take over 100 MB, so none outlives this call.
        """
        matrix, gradient = self._build_normal_equations()
        self.track_variances = self._compute_track_variances(matrix)
        order = self.elimination_order
        matrix = matrix[:, order]
        matrix = matrix[order]
        # The matrix is positive definite, so it needs no pivoting, which would destroy its sparsity.
        factorization = splu(matrix, "NATURAL", 0, options={"SymmetricMode": True})
        right_sides = np.column_stack([np.eye(len(order), FLIGHT_PARAMETER_COUNT), gradient])
        solutions = factorization.solve(right_sides[order])[np.argsort(order)]
        self.flight_covariance = solutions[:FLIGHT_PARAMETER_COUNT, :-1]
        step = solutions[:, -1]
        self.parameters += step / max(np.abs(step[:2]).max() / MAX_STEP, 1)
        return step

    def _compute_track_variances(self, normal_matrix: sparse.csc_array) -> Array:
        """Return the variances (5, track count) of position, velocity and deck height, given all other parameters."""
        indices = self._list_indices("track")
        rows, columns = np.broadcast_arrays(indices[:, :, None], indices[:, None])
        blocks = normal_matrix[rows.ravel(), columns.ravel()].reshape(-1, 5, 5)
        return np.linalg.inv(blocks).diagonal(axis1=1, axis2=2).T

    def update_weights(self) -> None:
        """Re-estimate the standard deviations, and reduce the weights of outlying samples and velocities."""
        samples = self.samples
        variances = self.track_variances / self.size_factors**2
        velocities_m_s = self.parameters[self.indices["velocity"]] / self.size_factors
        decks_m = self.parameters[self.indices["deck"]] / self.size_factors
        # The fraction of each parameter that the data determine, rather than its prior.
        velocity_fractions = 1 - variances[2:4] * self.velocity_weights / self.swing_std_m_s**2
        deck_fractions = 1 - variances[4] / self.deck_std_m**2
        squared_speeds = np.square(velocities_m_s).sum(axis=0)
        self.swing_std_m_s = _pool_std(self.velocity_weights @ squared_speeds, velocity_fractions.sum(), SWING_STD_M_S)
        squared_decks = np.square(np.minimum(np.abs(decks_m), MAX_DECK_Z_SCORE * self.deck_std_m))
        self.deck_std_m = _pool_std(squared_decks.sum(), deck_fractions.sum(), DECK_STD_M)
        expected_squared_speeds = squared_speeds + variances[2:4].sum(axis=0)
        self.velocity_weights = _compute_student_weights(expected_squared_speeds / self.swing_std_m_s**2)

        residuals = samples.rays - self._project_hulls(self._compute_variables())
        squared_errors = np.square(residuals).sum(axis=1) / self._compute_ray_stds() ** 2
        fitted_count = 2 * len(self.first_rows) + velocity_fractions.sum() + deck_fractions.sum()
        squared_sum = self.sample_weights @ squared_errors * self.center_std**2
        self.center_std = _pool_std(squared_sum, max(residuals.size - fitted_count, 0), CENTER_STD)
        self.sample_weights = _compute_student_weights(np.square(residuals).sum(axis=1) / self._compute_ray_stds() ** 2)

    def build_fit(self) -> ParallaxFit:
        """Take a last step with the final weights, and return the marginal distributions."""
        self.update_parameters()
        covariance = self.flight_covariance
        velocity_indices = self.indices["common_velocity"].ravel()
        velocity_m_s = self.parameters[velocity_indices]
        # An estimate varies by the prior covariance minus the posterior one.
        velocity_covariance = COMMON_VELOCITY_STD_M_S**2 * np.eye(2)
        velocity_covariance -= covariance[np.ix_(velocity_indices, velocity_indices)]
        return ParallaxFit(
            correction=replace(self.prior, mean=self.parameters[:4].copy(), covariance=covariance[:4, :4]),
            deck_offsets=self._combine_deck_offsets(),
            deck_std_m=self.deck_std_m,
            common_speed_m_s=math.hypot(*velocity_m_s),
            common_velocity_chi_square=float(velocity_m_s @ np.linalg.pinv(velocity_covariance) @ velocity_m_s),
        )

    def _combine_deck_offsets(self) -> dict[int, DeckOffset]:
        """Combine the tracks of each vessel, counting the prior that they share once."""
        vessel_indices, groups = np.unique(self.samples.vessel_indices[self.first_rows], return_inverse=True)
        precisions = 1 / self.track_variances[4]
        prior_precisions = (self.deck_std_m * self.size_factors) ** -2
        shared_fractions = 1 - 1 / np.bincount(groups)[groups]
        total_precisions = np.bincount(groups, precisions - shared_fractions * prior_precisions)
        means_m = np.bincount(groups, precisions * self.parameters[self.indices["deck"][0]]) / total_precisions
        offsets = map(DeckOffset, means_m.tolist(), (total_precisions**-0.5).tolist())
        return dict(zip(vessel_indices.tolist(), offsets, strict=True))


def _pool_std(squared_sum: float, degrees_of_freedom: float, initial_std: float) -> float:
    return math.sqrt((squared_sum + PRIOR_SAMPLE_COUNT * initial_std**2) / (degrees_of_freedom + PRIOR_SAMPLE_COUNT))


def _compute_student_weights(squared_distances: Array) -> Array:
    """Return the weights of two-dimensional residuals with the squared Mahalanobis distances `squared_distances`."""
    return (STUDENT_DEGREES_OF_FREEDOM + 2) / (STUDENT_DEGREES_OF_FREEDOM + squared_distances)
