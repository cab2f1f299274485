import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.ycb.shapes import box, solid, toys

# isort: split
from occfast.data.ycb.arranging import _look_at, _place, arrange
from occfast.data.ycb.rendering import render_eye
from occfast.data.ycb.solids import Pose

SOLIDS = dict(enumerate(map(solid, toys().values())))


@pytest.mark.parametrize("level", [0.2, 0.4, 0.6, 0.8])
def test_plates_stop_where_similar_triangles_say(level):
    """Averaged over the eyes, an edge at (x, y) falls on the target's plane at x * 0.438 / y."""
    target, plate = solid(box(0.2, 1e-4, 0.1)), solid(box(0.15, 1e-4, 0.15))
    sight = _look_at(Pose(target, 0, 0, 0.438))
    back, front, occlusion = _place(Pose(plate, 0, 0, 0.338), Pose(plate, 0, 0, 0.271), 1, sight, level)
    assert front.x < 0 < back.x
    halves = [(0.1 - (abs(pose.x) - 0.075) * 0.438 / pose.y) / 0.2 for pose in (back, front)]
    assert occlusion == pytest.approx(level, abs=0.02)
    assert occlusion == pytest.approx(sum(halves), abs=0.01)
    assert halves == pytest.approx([level / 2] * 2, abs=0.025)


@settings(max_examples=30)
@given(level=st.integers(5, 90), seed=st.integers(0, 2**32))
def test_the_picture_hides_as_much_as_is_recorded(level, seed):
    poses, labels, occlusion = arrange(SOLIDS, 0, level / 100, np.random.default_rng(seed))

    def hidden(count):
        red = [[(~render_eye(poses[:n], eye)[..., 1:].any(-1)).sum() for eye in range(2)] for n in (count, 1)]
        return 1 - np.divide(*red).mean()

    assert labels in ([0, 1, 2], [0, 2, 1])
    assert [pose.y for pose in poses] == pytest.approx([0.438, 0.338, 0.271])
    assert poses[0].x == 0
    assert hidden(3) == pytest.approx(occlusion, abs=1e-9)
    assert occlusion == pytest.approx(level / 100, abs=0.02)
    assert [hidden(2), hidden(3) - hidden(2)] == pytest.approx([level / 200] * 2, abs=0.02)


def test_an_object_that_nothing_can_hide_gives_none():
    solids = {0: solid(box(0.02, 0.02, 0.3)), 1: solid(box(0.02, 0.02, 0.02)), 2: solid(box(0.02, 0.02, 0.02))}
    assert arrange(solids, 0, 0.8, np.random.default_rng(0)) is None
