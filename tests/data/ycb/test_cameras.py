import numpy as np
import pytest

from occfast.data.ycb.cameras import EYES, RAYS, project


@pytest.mark.parametrize(("distance", "shift"), [(0.438, 0), (0.338, 3.646), (0.271, 7.580)])
def test_disparities_are_those_worked_out_by_hand(distance, shift):
    """shift = 160 * tan(atan(0.034 / distance) - atan(0.034 / 0.438)), to the right in the left eye."""
    seen = [project(np.array([[0, distance, 0]]), eye)[0] for eye in range(2)]
    np.testing.assert_allclose(seen, [[160 + shift, 120], [160 - shift, 120]], atol=1e-3)


@pytest.mark.parametrize("eye", [0, 1])
def test_each_ray_goes_through_the_centre_of_its_pixel(eye):
    seen = project(EYES[eye] + RAYS[eye, [0, 239, 7], [0, 319, 200]], eye)
    np.testing.assert_allclose(seen, [[0.5, 0.5], [319.5, 239.5], [200.5, 7.5]], atol=1e-3)
