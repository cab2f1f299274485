import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from occfast_kernels.cpu.scenes.digits import Rules, draw_scenes, pad_digits

# Noise out to the edges, so that a row that wraps or is clipped wrongly shows.
_random = np.random.default_rng(0)
IMAGES = _random.integers(1, 256, (30, 28, 28), np.uint8) * (_random.random((30, 28, 28)) < 0.3)
LABELS = np.arange(30) % 6


def paint_plainly(objects, disparity):
    """Each object alone, as (objects, eyes, 32, 32), and the scene."""
    alone = np.zeros((len(objects), 2, 32, 32), np.uint8)
    scene = np.zeros((2, 32, 32), np.uint8)
    for k, (index, left, top) in enumerate(objects):
        for eye in range(2):
            rows, columns = np.mgrid[:28, :28] + np.array([top, left - eye * k * disparity])[:, None, None]
            inside = (rows >= 0) & (rows < 32) & (columns >= 0) & (columns < 32)
            alone[k, eye, rows[inside], columns[inside]] = IMAGES[index][inside]
        scene = np.where(alone[k] > 0, alone[k], scene)
    return alone, scene


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 5), st.integers(-32, 32), st.integers(0, 2**64 - 1), st.integers(0, 2**62))
def test_scenes_match_a_plain_painter(occluders, disparity, key, first):
    indices = np.arange(first, first + 4)
    drawn = draw_scenes(Rules(pad_digits(IMAGES), LABELS, occluders, disparity, 0.0, 1.0), key, indices, eyes=2)
    for index, image, objects, outlines, occlusion in zip(indices, *drawn, strict=True):
        alone, scene = paint_plainly(objects, disparity)
        hidden = (alone[0] > 0) & alone[1:].any(axis=0)
        np.testing.assert_array_equal(image, scene)
        np.testing.assert_array_equal(outlines[..., None] >> np.arange(32) & 1, alone > 0)
        np.testing.assert_allclose(occlusion, np.mean(hidden.sum((1, 2)) / (alone[0] > 0).sum((1, 2))), rtol=1e-6)
        assert objects[0, 0] == index % 30
        assert len(set(LABELS[objects[:, 0]])) == 1 + occluders


def test_offsets_are_uniform_within_each_objects_reach():
    drawn = draw_scenes(Rules(pad_digits(IMAGES), LABELS, 3, 1, 0.0, 1.0), 7, np.arange(20_000), eyes=0)
    for k, reach in enumerate((5, 4, 3, 3)):
        offsets, counts = np.unique(drawn.objects[:, k, 1:] - 2, return_counts=True)
        assert offsets.tolist() == list(range(-reach, reach + 1))
        np.testing.assert_allclose(counts, counts.mean(), rtol=0.06)
    assert np.abs(np.corrcoef(drawn.objects[:, :, 1:].reshape(-1, 8).T) - np.eye(8)).max() < 0.03
