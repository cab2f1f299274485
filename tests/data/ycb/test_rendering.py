import math

import numpy as np
import pytest

from tests.data.ycb.shapes import BLUE, GREEN, RED, box, poster_files, solid, toys, write_files

# isort: split
from occfast.data.ycb.backdrop import backdrop_views
from occfast.data.ycb.meshes import read_mesh
from occfast.data.ycb.rendering import render, render_eye
from occfast.data.ycb.solids import Pose, Solid


def red(poses, eye):
    return ~render_eye(poses, eye)[..., 1:].any(-1)


@pytest.mark.parametrize(("distance", "disparity"), [(0.438, 0), (0.338, 7.29), (0.271, 15.16)])
def test_a_ball_is_seen_at_its_disparity(distance, disparity):
    left, right = (red([Pose(solid(toys()["ball"]), 0, 0, distance)], eye).nonzero()[1].mean() for eye in range(2))
    assert left - right == pytest.approx(disparity, abs=0.3)
    assert (left + right) / 2 == pytest.approx(63.5, abs=0.1)


def test_an_object_has_its_true_size_and_stands_below_the_eyes():
    """A centimetre at the target spans 160 / 43.93 = 3.64 pixels: the plate reaches 18.2 down and 36.4 up."""
    rows, columns = red([Pose(solid(box(0.1, 1e-4, 0.15)), 0, 0, 0.438)], 0).nonzero()
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (64 - 37, 63 + 18, 64 - 18, 63 + 18)


@pytest.mark.parametrize(("yaw", "lit"), [(0, 6 / 7), (-math.pi / 4, 8 / 7 / 2**0.5), (math.pi / 4, 4 / 7 / 2**0.5)])
def test_a_face_is_as_bright_as_its_angle_to_the_lamp_says(yaw, lit):
    image = render_eye([Pose(solid(box(0.1, 1e-3, 0.1)), yaw, 0, 0.438)], 0)
    assert image[64, 64].tolist() == [round(255 * (1 + lit) / 2), 0, 0]


def test_a_texture_is_upright_and_not_mirrored(tmp_path):
    poster = Solid(read_mesh(write_files(tmp_path, poster_files()) / "textured.obj"))
    quarters = render([Pose(poster, 0, 0, 0.438)])[:, [13, 13, 18, 18], [13, 18, 13, 18]]
    assert quarters.tolist() == [[[237, 0, 0], [0, 237, 0], [0, 0, 237], [237, 237, 237]]] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_the_nearest_surface_is_seen_and_the_backdrop_elsewhere(order):
    plates = [(0.15, RED, 0.438), (0.07, GREEN, 0.338), (0.03, BLUE, 0.271)]
    image = render_eye([Pose(solid(box(width, 1e-3, 0.1, c)), 0, 0, y) for width, c, y in plates[::order]], 0)
    assert image[64, [42, 56, 72]].tolist() == [[237, 0, 0], [0, 237, 0], [0, 0, 237]]
    np.testing.assert_array_equal(image[:20], backdrop_views()[0, :20])
