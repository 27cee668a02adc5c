import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from shipdet.geometry.boxes import canonicalize_boxes, fit_boxes_to_corners, to_corners, wrap_angle
from shipdet.geometry.camera import Camera, Lens
from shipdet.geometry.geodesy import Origin

PINHOLE_LENS = Lens((4000, 3000), 2750)  # 4.4 mm on a sensor 6.4 mm wide
BOX = np.array([[2000, 1500, 900, 200, 0.0]])


@pytest.mark.parametrize(
    "distortion", [(0, 0, 0, 0, 0), (-0.267, 0.112, 0.0009, 0.0001, -0.033), (0.139, -0.1, 0, 0, 0)]
)
def test_projection_matches_opencv_and_round_trips(rng, distortion):
    lens = Lens((4000, 3000), 2750, (-4, 23), distortion)
    for yaw, pitch, roll in rng.uniform((-180, -90, -20), (180, -60, 20), (10, 3)):
        camera, pixels = Camera(lens, 80, pitch, roll, yaw, (30, -40)), rng.uniform(0, lens.size, (50, 2))
        east, south = camera.to_ground(pixels).T
        north_east_down = np.column_stack([-south - 40, east - 30, np.full(50, 80)])
        camera_points = (
            Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).inv().apply(north_east_down)[:, [1, 2, 0]]
        )
        intrinsic_matrix = np.array([[2750, 0, 1996], [0, 2750, 1523], [0, 0, 1.0]])
        expected = cv2.projectPoints(
            camera_points, np.zeros(3), np.zeros(3), intrinsic_matrix, np.array(distortion, float)
        )[0][:, 0]
        np.testing.assert_allclose(expected, pixels, atol=0.01)
        np.testing.assert_allclose(camera.to_image(np.column_stack([east, south])), pixels, atol=0.01)


def test_box_from_corners_matches_equations_5_to_7(random_boxes):
    boxes = random_boxes(100)
    corners = np.array([cv2.boxPoints(((x, y), (w, h), np.degrees(angle))) for x, y, w, h, angle in boxes])
    recovered = fit_boxes_to_corners(corners.astype(float))
    np.testing.assert_allclose(recovered[:, :4], canonicalize_boxes(boxes)[:, :4], atol=1e-3)
    np.testing.assert_allclose(wrap_angle(recovered[:, 4] - canonicalize_boxes(boxes)[:, 4]), 0, atol=1e-4)


def test_nadir_view_has_uniform_scale_per_equations_8_to_10():
    gsd_m = 100 / 4.4 * 6.4 / 4000
    for offset_px in (0, 1200):
        (ground_box,) = Camera(PINHOLE_LENS, 100).to_ground_boxes(
            to_corners(BOX + np.array([offset_px, -offset_px / 2, 0, 0, 0.4]))
        )
        assert ground_box[2:4] == pytest.approx([900 * gsd_m, 200 * gsd_m])


def test_tilt_foreshortens_length_by_cosine_per_equation_11():
    camera = Camera(PINHOLE_LENS, 100, pitch_deg=-60)
    (ground_box,) = camera.to_ground_boxes(to_corners(np.array([[2000, 1500, 20, 4, np.pi / 2]])))
    slant_gsd_m = 100 / np.cos(np.radians(30)) / 2750
    assert ground_box[2:4] == pytest.approx([20 * slant_gsd_m / np.cos(np.radians(30)), 4 * slant_gsd_m], rel=1e-3)


def test_camera_yaw_is_added_to_box_angle():
    """The paper defines yaw with the opposite sign, so it subtracts the yaw."""
    (ground_box,) = Camera(PINHOLE_LENS, 100, yaw_deg=25).to_ground_boxes(
        to_corners(BOX + np.array([0, 0, 0, 0, np.radians(10)]))
    )
    assert np.degrees(ground_box[4]) == pytest.approx(35)


def test_rays_above_min_depression_project_to_nan():
    ground_points = Camera(PINHOLE_LENS, 100, pitch_deg=-10).to_ground(
        np.array([[2000, 0], [2000, 1500], [2000, 2900.0]])
    )
    assert np.isfinite(ground_points).all(axis=1).tolist() == [False, False, True]


def test_origin_converts_between_degrees_and_meters():
    assert Origin(45, 10).to_local(45.01, 10.01) == pytest.approx([788.47, -1111.32], abs=0.02)
    antimeridian_origin = Origin(-17, 179.999)
    assert antimeridian_origin.to_geodetic(antimeridian_origin.to_local(-17.001, -179.999)) == pytest.approx(
        (-17.001, -179.999)
    )
